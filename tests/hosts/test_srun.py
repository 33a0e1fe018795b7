"""Slurm's srun, with each kind of store and with none."""

from functools import partial

import slurm
import test_mpirun
from case import BENCH, CCL, ONE_HOST, STEPS, TOOLS, TWO_HOSTS, Case
from lab import Outcome, Word, wait_until

KINDS = ["pmi2", "pmix", "none"]


class Srun(Case):
    @classmethod
    def setUpClass(cls) -> None:
        slurm.overlay(TOOLS / "slurm")
        super().setUpClass()
        cls.variables |= slurm.start(cls.lab)

    def srun(self, kind: str, hosts: list[str], *command: Word, **env: Word) -> Outcome:
        options = [f"--mpi={kind}", f"--nodelist={','.join(set(hosts))}", f"--ntasks={len(hosts)}"]
        return self.execute("srun", "--kill-on-bad-exit", *options, *command, env=env)

    def test_one_host(self) -> None:
        for kind in KINDS:
            with self.subTest(kind):
                self.check_works(partial(self.srun, kind, ["host1"] * 3), ["host1"] * 3)

    def test_two_hosts(self) -> None:
        for kind in KINDS:
            with self.subTest(kind):
                secret = "lab" if kind == "none" else ""
                self.check_works(partial(self.srun, kind, TWO_HOSTS, CCL_SECRET=secret), TWO_HOSTS)

    def test_two_hosts_without_a_store_need_a_secret(self) -> None:
        self.assertIn("CCL_SECRET", self.srun("none", TWO_HOSTS, STEPS, "join").failure())

    def test_a_program_may_use_mpi_too(self) -> None:
        self.check_lives_with_mpi(partial(self.srun, "pmi2", TWO_HOSTS, CCL_SECRET="lab"), "mpich", TWO_HOSTS)
        self.check_lives_with_mpi(partial(self.srun, "pmix", TWO_HOSTS), "openmpi", TWO_HOSTS)

    def test_a_batch_script_and_a_lone_task_are_no_launch(self) -> None:
        self.check_bench(self.srun("pmix", ["host0"], *BENCH, "--ranks", 3), 3)
        # sbatch --wait would look only every few seconds.
        log = self.lab.folder / "batch.log"
        script = f"{STEPS} join; {' '.join(map(str, BENCH))}; echo ended"
        self.execute("sbatch", "--nodes=2", "--ntasks=3", f"--output={log}", "--wrap", script).success()
        wait_until("the batch job ends", lambda: log.exists() and "ended" in log.read_text())
        self.assertIn("RANK is not set: start the program with", log.read_text())
        self.check_bench(Outcome("sbatch", 0, log.read_text()), 2)

    def test_the_innermost_launcher_counts(self) -> None:
        self.check_joined(self.srun("pmi2", ["host0"] * 2, CCL, "run", "-n", 3, STEPS, "join"), ONE_HOST, 2)
        for mpi, outer in [("mpich", "pmix"), ("mpich", "pmi2"), ("openmpi", "pmi2"), ("intel", "pmix")]:
            with self.subTest(f"{mpi} in an allocation whose steps have {outer}"):
                allocation = ["salloc", "--quiet", "--nodes=2", "--ntasks=3"]
                env = test_mpirun.variables(mpi) | {"SLURM_MPI_TYPE": outer}
                options = ["--bind-to", "none"] if mpi == "openmpi" else []
                self.check_bench(self.execute(*allocation, "mpirun", *options, "-n", 3, *BENCH, env=env), 3)

    def test_a_script_may_copy_the_numbers_for_pytorch(self) -> None:
        def launch(rank: str) -> Outcome:
            copies = f"RANK={rank} WORLD_SIZE=$SLURM_NTASKS MASTER_ADDR=host0 MASTER_PORT=29500"
            return self.srun("pmi2", TWO_HOSTS, "sh", "-c", f"{copies} {STEPS} join || exit")

        self.check_joined(launch("$SLURM_PROCID"), TWO_HOSTS)
        self.assertRegex(launch("0").failure(), "RANK is 0, but SLURM_PROCID is [12]")
