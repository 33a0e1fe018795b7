"""Meeting at a bare address, where a secret must come from somewhere else."""

import sys
from pathlib import Path

from lab import Job
from ranks import BARE, PORT, WORK, Case, Variables, await_output

NO_SECRET: Variables = {**BARE, "CCL_SECRET": ""}
ADVICE = "all ranks need one CCL_SECRET or ~/.config/ccl-rs/secret"


class Secrets(Case):
    def setUp(self) -> None:
        self.build()

    def write_key_file(self, content: bytes) -> Path:
        file = self.lab.folder / ".config/ccl-rs/secret"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(0o600)
        return file

    def pair(self, first: Variables, second: Variables) -> list[Job]:
        return [
            self.start(rank, rank, 2, f"join env {WORK}", env) for rank, env in enumerate([first, second])
        ]

    def test_the_key_file_as_people_save_it(self) -> None:
        for content in [b"s3cret", b"s3cret\n", b"\xef\xbb\xbf s3cret\r\n\r\n"]:
            self.write_key_file(content)
            self.check_succeed(self.pair(NO_SECRET, {**BARE, "CCL_SECRET": "s3cret"}))
        self.write_key_file(bytes(range(224, 256)))
        self.check_succeed(self.pair(NO_SECRET, NO_SECRET))

    def test_a_key_file_that_is_open_or_empty_is_refused(self) -> None:
        self.write_key_file(b"s3cret").chmod(0o640)
        self.check_fail(self.pair(NO_SECRET, NO_SECRET), "secret. must be yours alone: .*chmod 600")
        self.write_key_file(b"\n")
        self.check_fail(self.pair(NO_SECRET, NO_SECRET), "secret. is empty")

    def test_without_one_the_same_user_joins_on_one_host(self) -> None:
        self.check_succeed(self.at_address([0, 0, 0], env=NO_SECRET))

    def test_without_one_another_host_is_told_what_to_do(self) -> None:
        self.check_fail(self.at_address([0, 1], env={**NO_SECRET, "CCL_TIMEOUT": 1}), ADVICE)

    def test_without_one_another_user_is_told_what_to_do(self) -> None:
        env, nobody = {**NO_SECRET, "CCL_TIMEOUT": 2}, ["setpriv", "--reuid=65534"]
        jobs = [self.start(0, 0, 2, "join env", env), self.start(0, 1, 2, "join env", env, nobody)]
        self.check_fail(jobs, f"rank . did not join within 2s: for other hosts or users to join, {ADVICE}")

    def test_a_rank_with_a_wrong_one_fails_alone(self) -> None:
        first = self.start(0, 0, 2, f"join env {WORK}", BARE)
        wrong = [self.start(host, 1, 2, "join env", {**BARE, "CCL_SECRET": "typo"}) for host in [0, 1]]
        self.check_fail(wrong, "cannot reach rank 0: .*the same CCL_SECRET")
        self.check_succeed([first, self.start(1, 1, 2, f"join env {WORK}", BARE)])

    def test_the_port_is_taken(self) -> None:
        script = (
            f"import socket, time; server = socket.create_server(('', {PORT})); print('on'); time.sleep(99)"
        )
        await_output([self.lab.hosts[0].start(sys.executable, "-uc", script)], "on")
        first, second = self.at_address([0, 1], env={"CCL_TIMEOUT": 2})
        self.check_fail([first], f"cannot listen on port {PORT}: Address already in use.*CCL_KVS_IP_PORT")
        self.check_fail([second], f"rank 0 has not answered at 10.77.0.1:{PORT}")

    def test_each_call_gives_a_new_communicator(self) -> None:
        self.check_succeed(self.at_address([0, 1, 1, 0], "sum 9 join env sum 9 " * 5))
