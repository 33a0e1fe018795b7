"""Joining goes wrong, and every rank learns why."""

import signal
import time

from lab import Job, wait_until
from ranks import BARE, WORK, Case, Variables, await_admission, await_output, connections


class Faults(Case):
    def setUp(self) -> None:
        self.build(3)

    def wait_for_rank_5(self) -> list[Job]:
        """Five ranks of six, of which 1, 2 and 4 lead their hosts."""
        order = [(0, 1), (0, 0), (1, 2), (1, 3), (2, 4)]
        jobs = {rank: await_admission(self.start(host, rank, 6, "join env", BARE)) for host, rank in order}
        # Both ends of the first leader's connection are on this host.
        wait_until("all leaders have met", lambda: len(connections(self.lab.hosts[0])) == 4)
        time.sleep(0.5)
        return [jobs[rank] for rank in range(5)]

    def test_a_rank_that_never_comes_is_named(self) -> None:
        jobs = [await_admission(self.start(rank, rank, 4, "join env", BARE)) for rank in range(2)]
        jobs += [self.start(2, 3, 4, "join env", {**BARE, "CCL_TIMEOUT": 2})]
        self.check_fail(jobs, ": rank 2 did not join within 2s$")

    def test_a_rank_that_dies_is_named(self) -> None:
        for victim in range(5):
            with self.subTest(victim):
                jobs = self.wait_for_rank_5()
                jobs.pop(victim).process.kill()
                self.check_fail(jobs, f"rank {victim} died while joining")

    def test_a_rank_that_stops_is_named(self) -> None:
        jobs = self.wait_for_rank_5()
        jobs.pop(3).process.send_signal(signal.SIGSTOP)
        jobs += [self.start(2, 5, 6, "join env", {**BARE, "CCL_TIMEOUT": 2})]
        self.check_fail(jobs, "rank 3 did not join within 2s: all came, but not all set up their links")

    def test_the_process_that_made_the_id_dies(self) -> None:
        file = self.new_file()
        maker = self.start(2, 0, 1, f"make {file} pause {self.new_file()}")
        jobs = [self.start(rank, rank, 3, f"join {file}") for rank in range(2)]
        wait_until("both have called", lambda: len(connections(self.lab.hosts[2])) == 2)
        time.sleep(0.5)
        maker.process.kill()
        self.check_fail(jobs, "the process in which the ranks meet has gone")

    def check_refused(self, rank: int, size: int, env: Variables, pattern: str) -> None:
        jobs = [await_admission(self.start(rank, rank, 3, "join env", BARE)) for rank in range(2)]
        self.check_fail([*jobs, self.start(2, rank, size, "join env", {**BARE, **env})], pattern)

    def test_two_claim_one_rank(self) -> None:
        self.check_refused(1, 3, {}, "rank 1 joined twice")

    def test_sizes_differ(self) -> None:
        self.check_refused(2, 4, {}, "rank . joined as one of . ranks, and rank . as one of .")

    def test_the_use_of_shared_memory_differs(self) -> None:
        self.check_refused(2, 3, {"CCL_ATL_SHM": 0}, "CCL_ATL_SHM differs between rank . and rank .")

    def test_transports_differ(self) -> None:
        jobs = [
            self.start(rank, rank, 2, "join env", {**BARE, "CCL_ATL_TRANSPORT": name, "FI_PROVIDER": "tcp"})
            for rank, name in enumerate(["tcp", "ofi"])
        ]
        self.check_fail(jobs, "CCL_ATL_TRANSPORT cannot be met: rank 0 has TCP, but rank 1 has libfabric")


class TwoJobs(Case):
    def test_with_ids(self) -> None:
        self.build()
        self.check_succeed(self.with_id([0, 1, 0], env={"JOB": 1}) + self.with_id([0, 1, 0], env={"JOB": 2}))

    def test_with_one_secret_and_one_port(self) -> None:
        # Each job has a rank that waits on the host of the other's rank 0.
        self.build()

        def start(job: int, host: int, rank: int) -> Job:
            env = {**BARE, "JOB": job, "MASTER_ADDR": f"host{job}"}
            return self.start(host, rank, 3, f"join env {WORK}", env)

        jobs = [await_admission(start(*place)) for place in [(0, 0, 0), (1, 0, 1), (0, 1, 1), (1, 1, 0)]]
        jobs += [start(0, 1, 2), start(1, 0, 2)]
        await_output(jobs, "joined")
        self.check_succeed(jobs)
