"""`ccl status` on a job that spans hosts. The lab's hosts share their processes, so it shows each host's part."""

from lab import wait_until
from ranks import BARE, TOOLS, Case, await_output


class Status(Case):
    def test_a_rank_on_another_host_is_named_as_such(self) -> None:
        host = self.build(2)[0]
        file = self.new_file()
        jobs = [
            self.start(place, rank, 3, f"join env {'pause ' + str(file) if rank == 2 else ''} sum 1", BARE)
            for rank, place in enumerate([0, 0, 1])
        ]
        await_output(jobs, "joined")
        words = ["3 ranks, 2 on this host", "because of rank 2, which is on another host."]

        def says_so() -> bool:
            text = host.run(TOOLS / "ccl", "status").success()
            return all(word in text for word in words)

        wait_until("the status blames rank 2", says_so)
        file.touch()
        self.check_succeed(jobs)
