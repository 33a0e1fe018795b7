"""What the tests of joining share: starting ranks on the lab's hosts, and looking at them."""

import json
import re
import tempfile
import unittest
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lab import PRIVATE, Host, Job, Lab, Word, wait_until

TOOLS = PRIVATE / "tools"
BENCH: list[Word] = [TOOLS / "ccl", "bench", "--json", "-b", 8, "-e", "512K", "-f", 256, "-n", 2, "-w", 1]

Variables = Mapping[str, Word]

NONE: Variables = {}
PORT = 29500
BARE: Variables = {"MASTER_ADDR": "host0", "MASTER_PORT": PORT, "CCL_SECRET": "open sesame, said the lab"}
WORK = "sum 1 sum 100000 ring 100000"


def shell(host: Host, script: str) -> str:
    return host.run("sh", "-ec", script).success()


class Case(unittest.TestCase):
    """Ranks are placed by a list that has the number of each one's host."""

    lab: Lab

    def build(self, hosts: int = 2, networks: int = 1, ipv6_only: bool = False) -> list[Host]:
        self.lab = self.enterContext(Lab(hosts, networks, ipv6_only))
        return self.lab.hosts

    def new_file(self) -> Path:
        """A name that no file has yet."""
        return Path(tempfile.mkdtemp(dir=self.lab.folder)) / "file"

    def start(
        self, host: int, rank: int, size: int, steps: str, env: Variables = NONE, before: Sequence[Word] = ()
    ) -> Job:
        """Starts rank.c, under the command `before` if there is one."""
        variables = {"RANK": rank, "WORLD_SIZE": size, "CCL_TIMEOUT": 60, **env}
        return self.lab.hosts[host].start(*before, TOOLS / "rank", *steps.split(), env=variables)

    def with_id(
        self, places: Sequence[int], steps: str = WORK, env: Variables = NONE, before: Sequence[Word] = ()
    ) -> list[Job]:
        """Rank 0 makes an id, and passes it through a file."""
        file = self.new_file()
        joining = [f"make {file} join {file}"] + [f"join {file}"] * len(places)
        return [
            self.start(host, rank, len(places), f"{joining[rank]} {steps}", env, before)
            for rank, host in enumerate(places)
        ]

    def at_address(self, places: Sequence[int], steps: str = WORK, env: Variables = NONE) -> list[Job]:
        return [
            self.start(host, rank, len(places), f"join env {steps}", {**BARE, **env})
            for rank, host in enumerate(places)
        ]

    def check_bench(self, places: Sequence[int], *options: Word, env: Variables = NONE) -> None:
        variables = {**BARE, "WORLD_SIZE": len(places), "CCL_TIMEOUT": 60, **env}
        jobs = [
            self.lab.hosts[host].start(*BENCH, *options, env={**variables, "RANK": rank})
            for rank, host in enumerate(places)
        ]
        report = json.loads("".join(job.finish().success() for job in jobs))
        self.assertEqual((report["ranks"], report["wrong"]), (len(places), 0))

    def check_succeed(self, jobs: Iterable[Job]) -> None:
        """They must also say nothing of their own."""
        for job in jobs:
            self.assertRegex(job.finish().success(), r"\A(joined\n|paused for .*\n)*done\n\Z")

    def check_fail(self, jobs: Iterable[Job], pattern: str, seconds: float = 40) -> None:
        """The default deadline is shorter than the default CCL_TIMEOUT."""
        for job in jobs:
            outcome = job.finish(seconds)
            self.assertRegex(outcome.failure(), f"last error: .*{pattern}")
            self.assertNotIn("panic", outcome.output)


def await_output(jobs: Iterable[Job], text: str) -> None:
    for job in jobs:
        wait_until(f"a job says {text}", lambda: job.process.poll() is not None or text in job.output())  # noqa: B023
        assert text in job.output(), job.output()


def await_admission(job: Job) -> Job:
    """Waits until a rank has its host's shared memory. So the first rank to be awaited on a host is its leader."""
    maps = Path(f"/proc/{job.process.pid}/maps")
    wait_until("a rank is admitted", lambda: "memfd:ccl-rs" in maps.read_text())
    return job


def connections(host: Host, job: Job | None = None) -> list[tuple[str, str]]:
    """The local and remote ends of the TCP connections on a host, or only of a job's."""
    lines = shell(host, "ss --tcp --numeric --processes --no-header state established").splitlines()
    rows = [line.split() for line in lines if job is None or f"pid={job.process.pid}," in line]
    return [(plain(row[2]), plain(row[3])) for row in rows]


def ports(host: Host) -> list[int]:
    """The TCP ports that a host listens on."""
    lines = shell(host, "ss --tcp --numeric --listening --no-header").splitlines()
    return sorted(int(line.split()[3].rpartition(":")[2]) for line in lines)


def plain(endpoint: str) -> str:
    return re.sub(r"\[::ffff:(.*)\]", r"\1", endpoint)
