"""The mpirun of Open MPI, MPICH and Intel MPI."""

import os
from collections import Counter
from functools import partial
from unittest import TestLoader, TestSuite

from case import BENCH, CCL, ONE_HOST, STEPS, TOOLS, TWO_HOSTS, Case, Launch
from lab import SSH, Outcome, Word


def variables(mpi: str) -> dict[str, Word]:
    prefix = TOOLS / mpi
    common: dict[str, Word] = {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    if mpi.startswith("openmpi"):
        return common | {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    if mpi == "intel":
        return common | {"I_MPI_ROOT": prefix, "FI_PROVIDER_PATH": prefix / "lib", "I_MPI_PIN": 0}
    return common


class Mpirun(Case):
    mpi: str

    def options(self, hosts: list[str]) -> list[Word]:
        return ["-launcher", "ssh", "-launcher-exec", SSH, "-hosts", slots(hosts)]

    def launch(self, hosts: list[str], *command: Word, **env: Word) -> Outcome:
        options = [*self.options(hosts), "-n", len(hosts)]
        return self.execute("mpirun", *options, *command, env=variables(self.mpi) | env)

    def on(self, hosts: list[str]) -> Launch:
        return partial(self.launch, hosts)

    def test_one_host(self) -> None:
        self.check_works(self.on(ONE_HOST), ONE_HOST)

    def test_two_hosts(self) -> None:
        self.check_works(self.on(TWO_HOSTS), TWO_HOSTS)
        self.check_bench(self.launch(TWO_HOSTS, *BENCH, "--nthreads", 2), 6)

    def test_a_program_may_use_mpi_too(self) -> None:
        self.check_lives_with_mpi(self.on(TWO_HOSTS), self.mpi, TWO_HOSTS)

    def test_mpi_is_started_on_request(self) -> None:
        outcome = self.launch(TWO_HOSTS, STEPS, "join", "join", CCL_ATL_TRANSPORT="mpi")
        self.check_joined(outcome, TWO_HOSTS, times=2)

    def test_mpi_needs_no_plugin_to_be_left_alone(self) -> None:
        steps: list[Word] = [TOOLS / f"steps-{self.mpi}", "join", "init", "join", "use", "finalize"]
        self.check_joined(self.launch(ONE_HOST, *steps, CCL_ROOT=""), ONE_HOST, times=2)

    def test_joining_after_mpi_has_ended_is_an_error(self) -> None:
        outcome = self.launch(ONE_HOST, TOOLS / f"steps-{self.mpi}", "init", "finalize", "join")
        self.assertIn("MPI_Finalize has ended the session", outcome.failure())

    def test_a_rank_that_never_comes_is_waited_for_until_the_deadline(self) -> None:
        # Ranks that leave after a failure make the launcher end the one that sleeps.
        script = f'[ "$PMI_RANK$PMIX_RANK" = 2 ] && exec sleep 2; exec {STEPS} join'
        outcome = self.launch(ONE_HOST, "sh", "-c", script, CCL_TIMEOUT="0.5")
        self.assertIn("waited 500ms for all 3 ranks to ask the launcher's PMI", outcome.failure())

    def test_the_innermost_launcher_counts(self) -> None:
        inner = self.launch(["host0"] * 2, CCL, "run", "-n", 3, STEPS, "join")
        self.check_joined(inner, ONE_HOST, times=2)
        mpirun = ["mpirun", *self.options(TWO_HOSTS), "-n", 3]
        pod: dict[str, Word] = {"RANK": 0, "WORLD_SIZE": 3, "MASTER_ADDR": "host0", "MASTER_PORT": 29500}
        self.check_bench(self.execute(*mpirun, *BENCH, env=variables(self.mpi) | pod), 3)
        mpirun = ["mpirun", *self.options(ONE_HOST), "-n", 3]
        self.check_bench(self.execute(CCL, "run", "-n", 1, *mpirun, *BENCH, env=variables(self.mpi)), 3)


def slots(hosts: list[str]) -> str:
    return ",".join(f"{host}:{count}" for host, count in Counter(hosts).items())


class OpenMpi(Mpirun):
    mpi = "openmpi"
    ssh_setting = "plm_ssh_agent"

    def options(self, hosts: list[str]) -> list[Word]:
        forwarded = [word for name in self.variables for word in ["-x", name]]
        return ["--mca", self.ssh_setting, SSH, "--bind-to", "none", *forwarded, "--host", slots(hosts)]


class OpenMpi4(OpenMpi):
    """It has PMIx built in."""

    mpi = "openmpi4"
    ssh_setting = "plm_rsh_agent"


class Mpich(Mpirun):
    mpi = "mpich"

    def test_a_port_in_place_of_a_socket(self) -> None:
        launch = partial(self.launch, TWO_HOSTS, "-pmi-port")
        self.check_works(launch, TWO_HOSTS)
        self.check_lives_with_mpi(launch, self.mpi, TWO_HOSTS)


class Intel(Mpirun):
    mpi = "intel"

    def options(self, hosts: list[str]) -> list[Word]:
        machines = self.lab.folder / "machines"
        machines.write_text(slots(hosts).replace(",", "\n") + "\n")
        return ["-bootstrap", "ssh", "-bootstrap-exec", SSH, "-machinefile", machines]


def load_tests(loader: TestLoader, *_: object) -> TestSuite:
    """Leaves out the base class."""
    return TestSuite(map(loader.loadTestsFromTestCase, [OpenMpi, OpenMpi4, Mpich, Intel]))
