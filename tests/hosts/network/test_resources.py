"""Descriptors and threads."""

from ranks import BARE, WORK, Case, await_admission


def limit(descriptors: int) -> list[str]:
    return ["prlimit", f"--nofile={descriptors}"]


class Cycles(Case):
    def test_cycles_leave_nothing(self) -> None:
        self.build()
        self.check_succeed(self.with_id([0, 1, 1], "cycle 1000", before=limit(256)))

    def test_ids_that_are_never_used_cost_one_listener(self) -> None:
        self.build()
        self.check_succeed(self.with_id([0, 1], "spare 1000", before=limit(256)))


class Exhaustion(Case):
    def test_exhaustion_is_a_clean_error(self) -> None:
        self.build()
        for scarce in range(2):
            for descriptors in range(4, 40):
                other = await_admission(self.start(1 - scarce, 1 - scarce, 2, f"join env {WORK}", BARE))
                job = self.start(scarce, scarce, 2, f"join env {WORK}", BARE, limit(descriptors))
                has_enough = job.finish(20).status == 0
                other.process.kill()
                other.finish()
                if has_enough:
                    break
                with self.subTest(rank=scarce, descriptors=descriptors):
                    self.check_fail([job], "Too many open files")
            self.assertTrue(has_enough)
