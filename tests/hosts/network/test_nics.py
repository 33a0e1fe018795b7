"""Hosts with several NICs."""

import subprocess
from collections import Counter

from ranks import WORK, Case, Variables, await_output, connections, shell

GLOBAL: Variables = {"CCL_MNIC": "global"}
COUNT = 1 << 20


class Nics(Case):
    def busy_nics(self, step: str, env: Variables, networks: int = 2) -> list[set[int]]:
        """For each of two hosts, the networks on which it sends a real share of a call's data."""

        def sent() -> list[list[int]]:
            return [[host.bytes_sent(f"eth{net}") for net in range(networks)] for host in self.lab.hosts]

        before = sent()
        self.check_succeed(self.with_id([0, 1], f"{step} {COUNT}", env))
        return [
            {net for net in range(networks) if new[net] - old[net] > COUNT // 2}
            for old, new in zip(before, sent())
        ]

    def test_one_carries_all_by_default(self) -> None:
        self.build(networks=2)
        self.assertEqual(self.busy_nics("sum", {}), [{0}, {0}])

    def test_all_carry_data_on_request(self) -> None:
        self.build(networks=2)
        for step in ["sum", "ring"]:
            for policy in ["global", "local"]:
                self.assertEqual(self.busy_nics(step, {"CCL_MNIC": policy}), [{0, 1}, {0, 1}])
        self.check_bench([0, 0, 1, 1], env=GLOBAL)

    def test_names_and_counts_choose(self) -> None:
        self.build(networks=3)
        cases: list[tuple[Variables, set[int]]] = [
            ({"CCL_MNIC_NAME": "eth2"}, {2}),
            ({**GLOBAL, "CCL_MNIC_NAME": "eth,^eth0"}, {1, 2}),
            ({**GLOBAL, "CCL_MNIC_COUNT": 2}, {0, 1}),
        ]
        for env, expected in cases:
            with self.subTest(env):
                self.assertEqual(self.busy_nics("ring", env, 3), [expected, expected])

    def test_a_name_that_one_host_lacks_fails_all(self) -> None:
        shell(self.build(networks=2)[1], "ip link set eth1 down")
        jobs = self.with_id([0, 1], env={"CCL_MNIC_NAME": "eth1"})
        self.check_fail(
            jobs, r'CCL_MNIC_NAME is "eth1", but the interfaces of host1 are: eth0 \(10.77.0.2\)$'
        )

    def test_each_nic_has_so_many_connections(self) -> None:
        host = self.build(networks=2)[0]
        cases: list[tuple[Variables, list[int]]] = [
            ({}, [1, 0]),
            ({"CCL_MNIC_CONNECTIONS": 4}, [4, 0]),
            (GLOBAL, [2, 2]),
            ({**GLOBAL, "CCL_MNIC_CONNECTIONS": 3}, [3, 3]),
        ]
        for env, expected in cases:
            with self.subTest(env):
                end = self.new_file()
                jobs = self.with_id([0, 1], f"{WORK} pause {end}", env)
                await_output(jobs, "paused")
                by_address = Counter(local.rpartition(":")[0] for local, _ in connections(host))
                end.touch()
                self.check_succeed(jobs)
                by_address[host.addresses[0]] -= 1  # That one carries news.
                self.assertEqual([by_address[address] for address in host.addresses], expected)

    def test_hosts_may_have_different_numbers(self) -> None:
        hosts = self.build(3, networks=3)
        shell(hosts[0], "ip link set eth2 down")
        shell(hosts[2], "ip link set eth1 down; ip link set eth2 down")
        self.check_succeed(self.with_id([0, 1, 2, 1], env=GLOBAL))
        self.check_succeed(self.with_id([2, 1, 0], env=GLOBAL))
        self.assertGreater(hosts[0].bytes_sent("eth1"), 100_000)

    def test_one_that_reaches_nothing_is_passed_over(self) -> None:
        self.build(networks=2)
        subprocess.run(["ip", "link", "set", "host1-1", "nomaster"], check=True)
        self.assertEqual(self.busy_nics("sum", GLOBAL), [{0}, {0}])
