"""Jobs of many shapes join, and get right results."""

import os
import sys
from pathlib import Path

from ranks import WORK, Case, await_output, connections, ports, shell


class Shapes(Case):
    def test_four_hosts_of_two(self) -> None:
        self.build(4)
        self.check_bench([0, 0, 1, 1, 2, 2, 3, 3])
        self.check_succeed(self.with_id([0, 0, 1, 1, 2, 2, 3, 3]))

    def test_uneven_hosts_in_any_order(self) -> None:
        self.build(3)
        self.check_bench([0, 2, 1, 2, 0, 2, 2])
        self.check_succeed(self.with_id([2, 0, 1, 0, 0, 2]))

    def test_the_table_passes_down_the_tree(self) -> None:
        # From the seventh host on, it has passed through two others.
        count = int(os.environ.get("LAB_HOSTS", "9"))
        self.build(count)
        self.check_succeed(self.with_id(range(count)))

    def test_the_id_may_come_from_a_process_that_is_no_rank(self) -> None:
        self.build(3)
        file, end = self.new_file(), self.new_file()
        maker = self.start(2, 0, 1, f"make {file} pause {end}")
        self.check_succeed(
            [self.start(host, rank, 3, f"join {file} {WORK}") for rank, host in enumerate([1, 0, 1])]
        )
        end.touch()
        self.check_succeed([maker])

    def test_a_slow_link(self) -> None:
        # The delay outlasts the head start of a host's best address.
        far = self.build(3)[2]
        relay = far.start(sys.executable, Path(__file__).with_name("delay.py"), "outer", "inner", "0.06")
        await_output([relay], "ready")
        shell(
            far,
            "ip address flush eth0; ip link add wire up type bridge; ip link set eth0 master wire;"
            f"ip link set outer up master wire; ip address add {far.addresses[0]}/24 dev inner; ip link set inner up",
        )
        self.check_succeed(self.with_id([0, 1, 2, 2], "sum 1 sum 30000 ring 30000"))
        self.assertGreater(far.bytes_sent("inner"), 120_000)

    def test_data_connections_are_made_on_first_use(self) -> None:
        hosts = self.build(2)
        joined, summed = self.new_file(), self.new_file()
        places = [0] * 8 + [1] * 8
        jobs = self.with_id(places, f"pause {joined} sum 100000 pause {summed}")
        counts = []
        for file in [joined, summed]:
            await_output(jobs, str(file))
            counts.append([len(connections(hosts[host], job)) for host, job in zip(places, jobs)])
            self.assertEqual(len(ports(hosts[0])), 8)
            file.touch()
        self.check_succeed(jobs)
        print(f"\nConnections of each rank after joining: {counts[0]}, and after an allreduce: {counts[1]}")
        self.assertLessEqual(max(counts[0]), 6)
        self.assertGreater(sum(counts[1]), sum(counts[0]))
