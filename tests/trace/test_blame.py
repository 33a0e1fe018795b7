"""Planted faults are found, and nothing else is."""

import sys
import time
from pathlib import Path

from lab import wait_until
from traced import JOB, TraceCase, named, output


class Stragglers(TraceCase):
    def test_one(self) -> None:
        self.trace(4, "train 20 4096 2")
        (lateness,) = self.check_blames([2])["lateness"]
        self.assertEqual((lateness["range"], lateness["late_in"][0]["bytes"]), ("backward", 4096))
        self.assertGreater(lateness["late_calls"], 15)
        self.assertIn("The job is held back by rank 2 on", self.text())

    def test_two(self) -> None:
        self.trace(6, "train 20 64 1 4")
        self.check_blames([1, 4])

    def test_not_the_rank_that_was_kept_waiting(self) -> None:
        self.trace(4, "chain 20")
        self.assertIn(2, self.check_blames([3])["held_up"])

    def test_through_communicators_that_share_links(self) -> None:
        self.trace_across(self.build_hosts(2) * 2, "shared-chain 20")
        report = self.check_blames([3])
        self.assertEqual([it["ranks"] for it in report["communicators"]], [[0, 1, 2, 3], [3, 2], [2, 1, 0]])
        self.assertIn(2, report["held_up"])

    def test_among_threads(self) -> None:
        output(JOB, "threads", 20, env={"CCL_TRACE": self.folder})
        self.check_blames([3])
        events = self.events()
        for rank in range(4):
            self.assertEqual([event["pid"] for event in named(events, f"work of {rank}")], [rank] * 20)

    def test_with_asynchronous_calls(self) -> None:
        self.trace(3, "overlap 1")
        self.check_blames([1])

    def test_where_ranks_poll(self) -> None:
        self.trace(3, "poll 2")
        self.check_blames([2])

    def test_beside_threads_that_listen(self) -> None:
        for job, slow in [("heartbeat", []), ("heartbeat 2", [2])]:
            self.folder = self.scratch / job
            self.trace(3, job)
            self.assertIn("Several threads block in calls", self.check_blames(slow)["caveats"][0])

    def test_in_a_pipeline(self) -> None:
        self.trace(4, "pipeline 1")
        self.check_blames([1])

    def test_after_shrinking_and_growing(self) -> None:
        self.launch(3, "recover")
        report = self.check_blames([2])
        self.assertEqual([it["ranks"] for it in report["communicators"]], [[0, 1, 2], [1, 2], [1, 2, 3]])


class Balance(TraceCase):
    def test_nobody_is_blamed(self) -> None:
        for ranks, job in [(4, "train 40 65536"), (3, "compute 300"), (7, "compute 100"), (2, "flood 50000")]:
            with self.subTest(job):
                self.folder = self.scratch / job
                self.trace(ranks, job)
                self.check_blames([])
                self.assertIn("no rank holds the job back.", self.text().lower())

    def test_lateness_that_nobody_feels(self) -> None:
        self.trace(3, "hidden")
        self.assertEqual(self.check_blames([])["underworked"], [])
        calls = [it["args"] for it in named(self.events(), "allreduce") if it["pid"] == 0]
        self.assertGreater(sum(it.get("overlapped_us", 0) for it in calls), 100_000)


class Links(TraceCase):
    def test_a_slow_rank_is_no_slow_link(self) -> None:
        first, second = self.build_hosts(2)
        self.trace_across([first, first, second, second], "train 20 65536 3")
        self.check_blames([3])

    def test_a_narrow_link_is_no_slow_rank(self) -> None:
        hosts = self.build_hosts(4)
        hosts[2].run("sh", "-c", "tc qdisc add dev eth0 root tbf rate 20mbit burst 8k latency 1s").success()
        self.trace_across(hosts, "train 10 262144")
        self.assertEqual(self.report()["stragglers"], [])
        # Where one host is always the last to get its data, the link between the two looks just the same.
        (link,) = self.report()["slow_links"]
        self.assertLessEqual(len(link["hosts"]), 2)
        self.assertRegex(self.text(), r"a slow network link .*host2 \(rank 2\)")

    def test_a_long_link_is_no_slow_rank(self) -> None:
        hosts = self.build_hosts(3)
        delay = Path(__file__).parent.parent / "hosts/network/delay.py"
        relay = hosts[1].start(sys.executable, delay, "outer", "inner", "0.04")
        wait_until("the relay is ready", lambda: "ready" in relay.output())
        rewiring = (
            "ip address flush eth0; ip link add wire up type bridge; ip link set eth0 master wire;"
            f"ip link set outer up master wire; ip address add {hosts[1].addresses[0]}/24 dev inner; ip link set inner up"
        )
        hosts[1].run("sh", "-ec", rewiring).success()
        self.trace_across(hosts, "train 12 64")
        self.check_blames([], [["host1"]])


class Clocks(TraceCase):
    def misalignment(self) -> float:
        """By how many seconds the ranks' times are off against each other, going by the wall clock that they share."""
        now = time.time_ns()
        stamps = [event for event in self.events() if event["name"].startswith("at ")]
        lags = [(it["pid"], it["ts"] / 1e6 - (int(it["name"][3:]) - now) / 1e9) for it in stamps]
        least = [min(lag for rank, lag in lags if rank == each) for each in range(3)]
        return float(max(least) - min(least))

    def test_time_namespaces_of_one_host(self) -> None:
        self.trace(3, "stamps", before=["sh", "-c", 'exec unshare --time --monotonic="${RANK}777" "$@"', "-"])
        self.assertEqual(self.check_blames([1])["clock_error_seconds"], 0)
        self.assertLess(self.misalignment(), 50e-6)

    def test_hosts(self) -> None:
        self.trace_across(self.build_hosts(3), "stamps")
        report = self.check_blames([1])
        self.assertEqual(report["clocks"], 3)
        self.assertLess(self.misalignment(), report["clock_error_seconds"] + 50e-6)
        # The calls alone would leave the late rank's clock open by as much as it is late.
        self.assertLess(report["clock_error_seconds"], 0.008)
        self.assertIn("The 3 clocks are aligned to within", self.text())
