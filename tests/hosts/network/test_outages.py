"""Firewalls and cut cables. Silence takes 14 s to notice, so the cases of one test run at once."""

from lab import Host
from ranks import BARE, Case, await_admission, await_output, shell


def block(host: Host, other: Host, verdict: str) -> None:
    rule = f"ip saddr {other.addresses[0]} ip protocol tcp {verdict}"
    shell(
        host,
        f"nft 'add table ip wall; add chain ip wall in {{ type filter hook input priority 0; {rule}; }}'",
    )


class Firewall(Case):
    def test_a_firewall_between_two_hosts(self) -> None:
        hosts = self.build(13)

        def wall(first: int, second: int, verdict: str) -> None:
            block(hosts[first], hosts[second], verdict)
            block(hosts[second], hosts[first], verdict)

        wall(0, 1, "drop")
        at_meeting = self.with_id([0, 1])
        wall(3, 4, "drop")
        between_neighbours = self.with_id([2, 3, 4])
        # The host of rank 1 passes the table to that of rank 4, and rank 0 can finish without either.
        wall(6, 9, "drop")
        in_the_tree = self.with_id(range(5, 13))
        self.check_fail(at_meeting[1:], "cannot reach the process that made the id: 10.77.0.1:.*timed out")
        self.check_fail(between_neighbours, r"rank [12] \(pid \d+ on host[34]\) went out of reach")
        self.check_fail(
            in_the_tree, "(cannot reach rank 4 on host9 from rank 1|rank [14] .*went out of reach)"
        )


class LoudFirewall(Case):
    def test_a_firewall_that_rejects(self) -> None:
        hosts = self.build(3)
        block(hosts[1], hosts[2], "reject")
        block(hosts[2], hosts[1], "reject")
        self.check_fail(self.with_id([0, 1, 2]), r"rank [12] .* a firewall rejects connections to it")


class CutCable(Case):
    def test_a_host_that_drops_off_is_named(self) -> None:
        hosts = self.build(5)
        running = self.with_id([0, 0, 1, 2], f"until {self.new_file()}")
        env = {**BARE, "MASTER_ADDR": "host3"}
        joining = [await_admission(self.start(3 + rank, rank, 3, "join env", env)) for rank in range(2)]
        await_output(running, "joined")
        for host in [hosts[2], hosts[4]]:
            shell(host, "sleep 0.5; ip link set eth0 down")
        self.check_fail(
            running[:3], r"rank 3 \(pid \d+ on host2\) (went out of reach|over TCP broke)", seconds=30
        )
        self.check_fail(running[3:], r"rank [012] \(pid")
        self.check_fail(joining[:1], "rank 1 went out of reach while joining")
        self.check_fail(joining[1:], "rank 0 went out of reach while joining")
