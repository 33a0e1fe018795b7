"""PyTorch's torchrun."""

from functools import partial

from case import BENCH, ONE_HOST, STEPS, TOOLS, TWO_HOSTS, Case, merged
from lab import Job, Outcome, Word

TORCHRUN: list[Word] = [TOOLS / "torch/bin/torchrun", "--no-python"]


class Torchrun(Case):
    def standalone(self, *arguments: Word, **env: Word) -> Outcome:
        return self.execute(*TORCHRUN, "--standalone", "--nproc-per-node=3", *arguments, env=env)

    def on_two_hosts(self, backend: str, *arguments: Word) -> Outcome:
        def start(host: int) -> Job:
            meeting = [f"--rdzv-backend={backend}", "--rdzv-endpoint=host0:29400", f"--node-rank={host}"]
            sizes = ["--nnodes=2", f"--nproc-per-node={TWO_HOSTS.count(f'host{host}')}"]
            return self.start(*TORCHRUN, *meeting, *sizes, *arguments, host=host)

        return merged([start(0), start(1)])

    def test_one_host(self) -> None:
        self.check_works(self.standalone, ONE_HOST)

    def test_two_hosts_with_static_rendezvous(self) -> None:
        self.check_works(partial(self.on_two_hosts, "static"), TWO_HOSTS)

    def test_each_restart_gets_a_new_id(self) -> None:
        # Rank 0 is late after the restart, so the others would find its old id. Only its agent counts a restart.
        marker = self.lab.folder / "restarted"
        first = f"{STEPS} join; [ $RANK = 0 ] && sleep 0.5 && touch {marker} && exit 1; exec sleep 60"
        script = f"if [ -e {marker} ]; then [ $RANK != 0 ] || sleep 1; exec {STEPS} join; else {first}; fi"
        self.check_joined(self.on_two_hosts("c10d", "--max-restarts=1", "sh", "-c", script), TWO_HOSTS, 2)

    def test_a_rank_that_never_comes_is_named(self) -> None:
        # The first call lacks rank 2, and the others hear nothing from rank 0 in the second.
        script = f"[ $RANK = 2 ] || {STEPS} join; [ $RANK != 1 ] || exec {STEPS} join"
        output = self.standalone("sh", "-c", script, CCL_TIMEOUT=1).failure()
        self.assertIn("waited 1s for rank 2 to take the id from torchrun's store", output)
        self.assertIn("waited 1s for rank 0 to put the id in torchrun's store", output)

    def test_an_agent_may_keep_its_store_to_itself(self) -> None:
        self.check_bench(self.standalone(*BENCH, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1), 3)
