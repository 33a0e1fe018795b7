"""Runs the tests of ccl/tests/suite on each transport, in a lab of hosts. tests/transports starts it."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from lab import SSH, Lab, Word, isolate

TARGET, SUITE = Path(os.environ["TARGET"]), os.environ["SUITE"]

# Tests are chosen by regular expressions. The suite's main.rs says what each module holds for.
FOR_ANY_RANKS = "^(arguments|conformance|custom|flow|fusion|groups|requests|results|split)::"
FOR_ANY_TRANSPORT = "^(?!shared_memory::|outage::)"
OUTAGE = "^outage::"
SLOW = "_bits_count|than_the_cache|seventy|every_algorithm|long_allreduces|different_times"
SLOW += "|same_few|finish_early|many_comm"
SLOW += "|freeing_gives|after_their_arena|after_a_failure|readers_that"
CORE = "short_calls|narrow_floats|nan_wins|^flow::|^groups::|take_turns"
OUT_OF_STEP = "^flow::|before_it_ended|far_ahead|unreceived_messages_do"
NONE = "^$"

Variables = Mapping[str, Word]
APART: Variables = {"CCL_ATL_SHM": 0}
CHAOS: Variables = {name: value for name, value in os.environ.items() if name.startswith("CHAOS_")}


@dataclass
class Setup:
    """One way to link ranks."""

    name: str
    network: str
    """What the library must say that it links hosts by."""
    usual: str
    """The tests to run, other than slow ones, unless all are asked for."""
    variables: Variables = field(default_factory=dict)
    slots: tuple[int, ...] = (9,)
    """A launcher's ranks on each host. With no launcher, the tests spread theirs over as many hosts."""
    launcher: str | None = None
    nics: int = 1
    has_tiny_buffers: bool = False
    programs: tuple[str, ...] = ()
    """Of tests/c, with their arguments. They count as tests."""


def setups() -> Iterator[Setup]:
    # Under a launcher every test has a job for five ranks, and those of OUT_OF_STEP for three.
    uneven, five, three = (2, 1, 4, 2), (2, 1, 2), (1, 1, 1)
    yield Setup("tcp", "TCP", "", APART)
    yield Setup("tcp-hosts", "TCP", "", slots=uneven)
    yield Setup("tcp-nics", "TCP", f"{CORE}|^processes::", {"CCL_MNIC": "global"}, three, nics=2)
    yield Setup("tcp-tiny", "TCP", OUT_OF_STEP, slots=three, has_tiny_buffers=True)
    yield Setup("tcp-outage", "TCP", OUTAGE, slots=uneven)
    yield Setup("tcp-launched", "TCP", CORE, slots=(2, 2, 2, 2), launcher="mpich")

    for version, folder in zip(["ofi1", "ofi2"], os.environ["LIBFABRIC_FOLDERS"].splitlines(), strict=True):
        ofi: Variables = {"LD_LIBRARY_PATH": folder, "CCL_ATL_TRANSPORT": "ofi"}
        best = "libfabric's " + ("net" if version == "ofi1" else "tcp")
        own_ranks = "^(chaos|elastic|failures|processes|resources|sharing|threads)::"
        # Each replacement is slow to open the library.
        yield Setup(version, best, own_ranks, {**ofi, **APART, "CHAOS_FAULTS": 6})
        yield Setup(f"{version}-hosts", best, "", ofi, uneven, "mpich")
        yield Setup(f"{version}-tiny", best, OUT_OF_STEP, ofi, three, "mpich", has_tiny_buffers=True)
        yield Setup(f"{version}-nics", best, CORE, {**ofi, "CCL_MNIC": "global"}, five, "mpich", nics=2)
        shm = {**ofi, **APART, "FI_PROVIDER": "shm"}
        yield Setup(f"{version}-shm", "libfabric's shm", CORE, shm, (5,), "mpich")
        # No transport is named, so the provider that poses as RDMA must be preferred to TCP.
        strict: Variables = {"LD_LIBRARY_PATH": TARGET / "libfabric/strict", "LIBFABRIC_FOLDER": folder}
        strict = {**strict, "FI_PROVIDER": "tcp"}
        yield Setup(f"{version}-strict", "libfabric's cxi", CORE, strict, five, "mpich")

    mpi: Variables = {"CCL_ATL_TRANSPORT": "mpi"}
    guests, direct = tuple(f"mpi_guest {level}" for level in range(4)), ("mpi_direct",)
    for launcher in ["openmpi", "mpich"]:
        yield Setup(launcher, "MPI", "", {**mpi, **APART}, (5,), launcher, programs=guests)
        yield Setup(f"{launcher}-hosts", "MPI", f"{CORE}|mpi", mpi, five, launcher, programs=direct)
        yield Setup(f"{launcher}-direct", "TCP", "^mpi", {}, (1, 2), launcher, programs=direct)
        yield Setup(f"{launcher}-tiny", "MPI", OUT_OF_STEP, mpi, three, launcher, has_tiny_buffers=True)
    # This MPICH prefers UCX. Otherwise it takes libfabric's `sockets`, which holds first messages back.
    # `MPI_Init` hangs there at times, so it runs only when tests are named.
    mpi = {**mpi, "MPIR_CVAR_CH4_NETMOD": "ofi"}
    yield Setup("mpich-sockets", "MPI", NONE, mpi, five, "mpich", programs=(*guests, *direct))
    mpi = {**mpi, "FI_PROVIDER": "tcp"}
    yield Setup("mpich-ofi-tiny", "MPI", OUT_OF_STEP, mpi, three, "mpich", has_tiny_buffers=True)


@cache
def all_tests() -> list[str]:
    listing = subprocess.run([SUITE, "--list"], check=True, text=True, capture_output=True, timeout=60)
    return re.findall(r"^(\S+): test$", listing.stdout, re.MULTILINE)


def choose(setup: Setup, wanted: str | None) -> list[str]:
    def is_wanted(test: str) -> bool:
        if wanted is not None:
            return bool(re.search(wanted, test))
        return bool(re.search(setup.usual, test)) and not re.search(SLOW, test)

    applies = FOR_ANY_RANKS if setup.launcher else OUTAGE if setup.usual == OUTAGE else FOR_ANY_TRANSPORT
    tests = [test for test in all_tests() if re.search(applies, test)]
    return list(filter(is_wanted, [*tests, *setup.programs]))


class Trial:
    """A setup in its lab."""

    def __init__(self, setup: Setup, lab: Lab, options: argparse.Namespace) -> None:
        self.setup, self.lab, self.options = setup, lab, options
        if setup.has_tiny_buffers:
            for host in lab.hosts:
                script = "for way in r w; do echo 4096 16384 16384 >/proc/sys/net/ipv4/tcp_${way}mem; done"
                host.run("sh", "-ec", script).success()

    def execute(self, *command: Word, **more: Word) -> str:
        variables = {**self.setup.variables, **CHAOS, **more}
        if self.setup.launcher:
            # Only the ranks get the variables, which could change the launcher's libraries.
            variables |= {"CCL_ROOT": TARGET / "mpi", "OMPI_MCA_mpi_yield_when_idle": 1}
            command = (*self.launcher(), "env", *(f"{n}={value}" for n, value in variables.items()), *command)
            variables = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
        elif len(self.lab.hosts) > 1:
            variables["TEST_HOSTS"] = ",".join(f"/proc/{host.pid}/ns/net" for host in self.lab.hosts)
        return self.lab.hosts[0].start(*command, env=variables).finish(self.options.patience).success()

    def launcher(self) -> list[Word]:
        prefix = TARGET / "mpi" / str(self.setup.launcher)
        hosts = ",".join(f"host{number}:{slots}" for number, slots in enumerate(self.setup.slots))
        options: list[Word] = ["-launcher", "ssh", "-launcher-exec", SSH, "-hosts", hosts]
        if self.setup.launcher == "openmpi":
            options = ["--mca", "plm_ssh_agent", SSH, "--bind-to", "none", "--host", hosts]
        path = f"PATH={prefix}/bin:{os.environ['PATH']}"
        return ["env", path, "mpiexec", *options, "-n", sum(self.setup.slots)]

    def check(self, command: list[Word], expected: str) -> int | None:
        """Returns how many communicators spanned hosts, or else says what went wrong."""
        start = time.monotonic()
        try:
            output = self.execute(*command, CCL_LOG_LEVEL="info", CCL_TIMEOUT=self.options.patience / 5)
            networks = re.findall(r"linked by ([\w' ;]+),", output)
            assert expected in output and set(networks) <= {self.setup.network}, f"{command}:\n{output}"
            if CHAOS:
                print(*re.findall(r"^chaos: .*", output, re.MULTILINE), sep="\n", flush=True)
            if self.options.each:
                print(f"{time.monotonic() - start:6.1f} s  {command[-1]}", flush=True)
            return len(networks)
        except AssertionError as error:
            first, *rest = (line for line in str(error).splitlines() if " groups on " not in line)
            print(f"FAILED on {self.setup.name}: {first[-250:]}", *rest[-25:], sep="\n    ", flush=True)
            return None

    def run(self, tests: list[str]) -> bool:
        programs = [test.split() for test in tests if test in self.setup.programs]
        checks = [([TARGET / f"mpi/{name}-{self.setup.launcher}", *rest], "") for name, *rest in programs]
        # A launcher is slow to start. Other tests fork, and need a process each.
        tests = [test for test in tests if test not in self.setup.programs]
        is_one_batch = self.setup.launcher and tests and not self.options.each
        for batch in [tests] if is_one_batch else [[test] for test in tests]:
            options = ["--test-threads=1", "--nocapture", "--include-ignored", "--exact"]
            checks.append(([SUITE, *options, *batch], f" {len(batch)} passed;"))
        with ThreadPoolExecutor(1 if self.setup.launcher else 3) as pool:
            spanned = list(pool.map(lambda check: self.check(*check), checks))
        if None in spanned:
            return False
        assert any(spanned), "no communicator spanned hosts"
        sent = [self.lab.hosts[0].bytes_sent(f"eth{nic}") for nic in range(self.setup.nics)]
        assert min(sent) > max(sent) / 4, f"the NICs sent {sent} bytes"
        return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/transports", description=__doc__)
    parser.add_argument("setups", nargs="?", default="", help="a regular expression for the setups' names")
    parser.add_argument("--tests", help="one for the tests, in place of each setup's usual ones: . for all")
    parser.add_argument("--each", action="store_true", help="start and time each test by itself")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--patience", type=float, default=300, help="the seconds that one command may take")
    options = parser.parse_args()
    isolate()
    failed = []
    for setup in (setup for setup in setups() if re.search(options.setups, setup.name)):
        start, tests = time.monotonic(), choose(setup, options.tests)
        if not tests:
            continue
        with Lab(hosts=len(setup.slots), networks=setup.nics) as lab:
            trial = Trial(setup, lab, options)
            if not all(trial.run(tests) for _ in range(options.repeat)):
                failed.append(setup.name)
        print(f"{setup.name}: {len(tests)} tests in {time.monotonic() - start:.0f} s", flush=True)
    sys.exit(f"Failed on {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
