"""What the tests of tracing share: running a traced job in the lab, and reading its trace."""

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lab import DEADLINE, PRIVATE, Host, Lab, Word

BUILT = Path(os.environ["BUILT"])
CCL = BUILT / "ccl"
JOB = BUILT / "examples/traced-job"

Json = Any
Variables = Mapping[str, Word]
NONE: Variables = {}


def execute(*command: Word, env: Variables = NONE) -> subprocess.CompletedProcess[str]:
    variables = {name: str(value) for name, value in {"PATH": os.environ["PATH"], **env}.items()}
    words = list(map(str, command))
    return subprocess.run(words, env=variables, capture_output=True, text=True, timeout=DEADLINE, check=False)


def output(*command: Word, env: Variables = NONE) -> str:
    ended = execute(*command, env=env)
    assert ended.returncode == 0, ended
    return ended.stdout


def named(events: list[Json], name: str) -> list[Json]:
    return sorted((event for event in events if event["name"] == name), key=lambda event: event.get("ts", 0))


class TraceCase(unittest.TestCase):
    """Each test has a folder for its trace, which doesn't exist yet."""

    def setUp(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(dir=PRIVATE))
        self.folder = self.scratch / "deep/trace"

    def launch(
        self, ranks: int, job: str, env: Variables = NONE, before: Sequence[Word] = ()
    ) -> subprocess.CompletedProcess[str]:
        """Runs job.rs on one host, each rank under the command `before` if there is one."""
        launcher: list[Word] = [CCL, "run", "-n", ranks, "--keep-going", "--"]
        return execute(*launcher, *before, JOB, *job.split(), env={"CCL_TRACE": self.folder, **env})

    def trace(self, ranks: int, job: str, env: Variables = NONE, before: Sequence[Word] = ()) -> None:
        """The job must succeed in silence."""
        ended = self.launch(ranks, job, env, before)
        self.assertEqual((ended.returncode, ended.stderr), (0, ""))

    def build_hosts(self, count: int) -> list[Host]:
        """Hosts whose kernels seem to have booted apart, so that nothing tells that they share a clock."""
        hosts = self.enterContext(Lab(count)).hosts
        for host in hosts:
            (host.folder / "boot_id").write_text(host.name)
            host.run("mount", "--bind", host.folder / "boot_id", "/proc/sys/kernel/random/boot_id").success()
        return hosts

    def trace_across(self, hosts: Sequence[Host], job: str | Sequence[Word]) -> None:
        """Runs a rank of job.rs, or of a command, on each of these. Each host's clock is 1000 seconds ahead of the one before."""
        meeting: Variables = {"MASTER_ADDR": "host0", "MASTER_PORT": 29500, "CCL_SECRET": "the lab's"}
        env: Variables = {"CCL_TRACE": self.folder, "WORLD_SIZE": len(hosts), **meeting}
        jobs, command = [], [JOB, *job.split()] if isinstance(job, str) else job
        for rank, host in enumerate(hosts):
            skew = ["unshare", "--time", f"--monotonic={1000 * int(host.name.removeprefix('host'))}"]
            jobs.append(host.start(*skew, *command, env={**env, "RANK": rank}))
        outputs = [job.finish().success() for job in jobs]
        self.assertNotIn("ccl[", "".join(outputs), "the library has logged something")

    def report(self, *options: Word) -> Json:
        return json.loads(output(CCL, "trace", "report", "--json", self.folder, *options))

    def text(self) -> str:
        return output(CCL, "trace", "report", self.folder)

    def merge(self, *options: Word) -> Path:
        output(CCL, "trace", "merge", self.folder, *options, "-o", self.scratch / "merged.json")
        return self.scratch / "merged.json"

    def events(self, *options: Word) -> list[Json]:
        return list(json.loads(self.merge(*options).read_text())["traceEvents"])

    def check_blames(self, stragglers: list[int], links: Sequence[Sequence[str]] = ()) -> Json:
        """Each link is its hosts' names. Returns the report."""
        report = self.report()
        slow_links = [[host["name"] for host in link["hosts"]] for link in report["slow_links"]]
        self.assertEqual((report["stragglers"], slow_links), (stragglers, list(links)), self.text())
        return report
