"""Variables that are set by hand, rightly and wrongly."""

import sys
from functools import partial

from case import BENCH, ONE_HOST, STEPS, TWO_HOSTS, Case, merged
from lab import Job, Outcome, Word, wait_until

MASTER = "MASTER_ADDR=host0 MASTER_PORT=29500"
AGENT = "TORCHELASTIC_USE_AGENT_STORE=True RANK=1 WORLD_SIZE=2"
STEP = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"

WRONG = {
    "RANK=0 WORLD_SIZE=2": "MASTER_ADDR is not set",
    "RANK=0 WORLD_SIZE=2 MASTER_ADDR=host0": "MASTER_PORT is not set",
    "RANK=0 WORLD_SIZE=2 MASTER_ADDR=host0 MASTER_PORT=65536": "MASTER_PORT is not a port",
    f"RANK=2 WORLD_SIZE=2 {MASTER}": "RANK is 2, but WORLD_SIZE is 2",
    f"RANK=-1 WORLD_SIZE=2 {MASTER}": "RANK is not a rank",
    f"RANK=0 WORLD_SIZE=0 {MASTER}": "WORLD_SIZE is 0, but must be 1 to",
    f"{AGENT} MASTER_ADDR=nowhere MASTER_PORT=29500": "MASTER_ADDR is nowhere",
    f"{AGENT} {MASTER}": "MASTER_ADDR host0, MASTER_PORT 29500: Connection refused",
    "PMI_FD=99 PMI_RANK=0 PMI_SIZE=2": "PMI_FD is not an open socket",
    "PMI_FD=1 PMI_RANK=0 PMI_SIZE=2": "PMI_FD is not an open socket",
    "PMI_PORT=host0 PMI_ID=0": "PMI_PORT is host0",
    "PMIX_NAMESPACE=gone PMIX_RANK=0": "PMIx_Init",
    f"{STEP} SLURM_STEP_NODELIST=n[1-": "SLURM_STEP_NODELIST is not a list of nodes",
}

# Gives its one client the bytes in its argument, and then says nothing.
IMPOSTOR = """
import socket, sys, time
server = socket.create_server(("localhost", 29600))
print("listening", flush=True)
client, _ = server.accept()
client.sendall(bytes.fromhex(sys.argv[1]))
time.sleep(60)
"""


class ByHand(Case):
    def launch(self, variables: str, hosts: list[str], *command: Word) -> Outcome:
        def start(rank: int, host: str) -> Job:
            place = [f"RANK={rank}", f"WORLD_SIZE={len(hosts)}"]
            return self.start("env", *variables.split(), *place, *command, host=int(host[-1]))

        return merged([start(rank, host) for rank, host in enumerate(hosts)])

    def test_one_host(self) -> None:
        self.check_works(partial(self.launch, MASTER, ONE_HOST), ONE_HOST)

    def test_two_hosts(self) -> None:
        self.check_works(partial(self.launch, f"{MASTER} CCL_SECRET=lab", TWO_HOSTS), TWO_HOSTS)

    def test_the_setting_wins_over_the_master(self) -> None:
        variables = "MASTER_ADDR=nowhere MASTER_PORT=1 CCL_KVS_IP_PORT=host0_29501 CCL_SECRET=lab"
        self.check_joined(self.launch(variables, TWO_HOSTS, STEPS, "join"), TWO_HOSTS)

    def test_a_wrong_variable_is_named_at_once(self) -> None:
        for variables, message in WRONG.items():
            with self.subTest(variables):
                outcome = self.start("env", *variables.split(), *BENCH).finish(seconds=20)
                self.assertIn(message, outcome.failure())

    def test_a_store_that_is_silent_or_says_too_much_is_given_up(self) -> None:
        torch, pmi = f"{AGENT} MASTER_ADDR=localhost MASTER_PORT=29600", "PMI_PORT=localhost:29600 PMI_ID=0"
        for variables, answer, message in [
            (pmi, b"", "waited 300ms for the launcher's PMI server"),
            (pmi, b"x" * 5000, "a line of over 4096 bytes"),
            (pmi, b"cmd=initack rc=-1\n", "rc=-1"),
            (torch, b"HTTP/1.1 400 Bad Request\r\n", "doesn't answer as a TCPStore does"),
            (torch, bytes(9) + b"\xff" * 8, "doesn't answer as a TCPStore does"),
        ]:
            with self.subTest(message):
                self.assertIn(message, self.ask_impostor(variables, answer))

    def ask_impostor(self, variables: str, answer: bytes) -> str:
        server = self.start(sys.executable, "-c", IMPOSTOR, answer.hex())
        wait_until("it listens", lambda: "listening" in server.output())
        outcome = self.execute("env", "CCL_TIMEOUT=0.3", *variables.split(), *BENCH)
        server.process.kill()
        server.finish()
        return outcome.failure()
