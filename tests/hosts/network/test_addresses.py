"""Odd networks and names, which need no setting, and the settings for the rest."""

from lab import Host
from ranks import PORT, Case, await_output, ports, shell

PLACES = [0, 1, 1, 0]


def add_dead_interfaces(host: Host, number: int, ipv6: bool, state: str) -> None:
    """They share subnets with other hosts' dead ones, and the first has the default route."""
    # The one that works comes last, unless it looks no better and an id has no room for all.
    place = 5 if ipv6 and state == "up" else 19
    options = "64 nodad" if ipv6 else "24"
    lines = []
    for index in range(20):
        if index == place:
            lines += ["address flush eth0", "link add lan up type bridge", "link set eth0 master lan"]
            lines += [f"address add {host.addresses[0]}/{options} dev lan"]
            continue
        address = f"fd99:{index}::{number}" if ipv6 else f"10.99.{index}.{number}"
        lines += [f"link add dead{index} type veth peer name end{index}"]
        lines += [f"address add {address}/{options} dev dead{index}"]
        lines += [f"link set dead{index} up"] * (state != "down") + [f"link set end{index} up"] * (
            state == "up"
        )
    lines += [f"route add {'::' if ipv6 else '0.0.0.0'}/0 dev dead0"] * (state != "down")
    batch = host.folder / "batch"
    batch.write_text("\n".join(lines) + "\n")
    shell(host, f"ip -batch {batch}")


def name_hosts(host: Host, table: str) -> None:
    """Gives a host its own /etc/hosts."""
    (host.folder / "hosts").write_text(table)
    shell(host, f"mount --bind {host.folder}/hosts /etc/hosts")


class Interfaces(Case):
    def check_works(self) -> None:
        self.check_succeed(self.with_id(PLACES))
        self.check_succeed(self.at_address(PLACES))

    def test_loopback_only(self) -> None:
        self.build(1, networks=0)
        for isolation in [{}, {"CCL_ATL_SHM": "0"}]:
            self.check_succeed(self.with_id([0, 0, 0], env=isolation))
            self.check_succeed(self.at_address([0, 0, 0], env={"MASTER_ADDR": "localhost", **isolation}))

    def test_twenty_interfaces_and_the_first_dead(self) -> None:
        for ipv6 in [False, True]:
            for state in ["down", "without a carrier", "up"]:
                with self.subTest(ipv6=ipv6, state=state):
                    for number, host in enumerate(self.build(ipv6_only=ipv6), 1):
                        add_dead_interfaces(host, number, ipv6, state)
                    self.check_works()
                    self.lab.close()

    def test_ipv6_only(self) -> None:
        self.build(ipv6_only=True)
        self.check_works()
        self.check_bench(PLACES, env={"MASTER_ADDR": "fd77:1::1"})

    def test_link_local_only(self) -> None:
        hosts = self.build(networks=2)
        for number, host in enumerate(hosts, 1):
            shell(
                host,
                f"ip address flush eth0; ip address flush eth1; ip address add fe80::{number}/64 dev eth1 nodad",
            )
        self.check_succeed(self.with_id(PLACES))
        self.check_succeed(self.at_address(PLACES, env={"MASTER_ADDR": "fe80::1%eth1"}))
        # The other host may have a better address, which leads elsewhere.
        shell(hosts[1], "ip address add 10.99.0.1/24 dev eth0")
        self.check_succeed(self.with_id(PLACES))

    def test_ipv6_disabled(self) -> None:
        for host in self.build():
            shell(host, "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")
        self.check_works()

    def test_the_same_docker_address_on_every_host(self) -> None:
        for host in self.build():
            for bridge, address in [("docker0", "172.17.0.1/16"), ("vmnet", "192.168.122.1/24")]:
                shell(host, f"ip link add {bridge} up type bridge; ip address add {address} dev {bridge}")
        self.check_works()
        self.check_succeed(self.with_id(PLACES, env={"CCL_MNIC": "global"}))

    def test_subnets_behind_a_router(self) -> None:
        first, second, router = self.build(3, networks=2)
        shell(router, "echo 1 > /proc/sys/net/ipv4/ip_forward")
        shell(first, f"ip link set eth1 down; ip route add 10.77.1.0/24 via {router.addresses[0]}")
        shell(second, f"ip link set eth0 down; ip route add 10.77.0.0/24 via {router.addresses[1]}")
        self.check_works()
        self.assertGreater(router.bytes_sent("eth1"), 400_000)


class Names(Case):
    def test_names_that_do_not_resolve(self) -> None:
        for host in self.build():
            name_hosts(host, "")
        self.check_succeed(self.with_id(PLACES))
        self.check_fail(self.at_address(PLACES), 'cannot find the meeting\'s host "host0"')

    def test_a_name_that_resolves_to_loopback(self) -> None:
        first, second = self.build()
        name_hosts(first, "127.0.1.1 host0\n")
        name_hosts(second, f"127.0.1.1 host1\n{first.addresses[0]} host0\n")
        self.check_succeed(self.with_id(PLACES))
        self.check_succeed(self.at_address(PLACES))
        self.check_succeed(self.with_id(PLACES, env={"CCL_KVS_IP_PORT": f"host0_{PORT}"}))

    def test_equal_names_on_two_hosts(self) -> None:
        hosts = self.build()
        shell(hosts[1], "hostname host0")
        self.check_succeed(self.with_id([0, 1]))
        self.assertGreater(hosts[1].bytes_sent(), 400_000)

    def test_different_names_on_one_host(self) -> None:
        host, end = self.build(1)[0], self.new_file()
        rename = ["unshare", "--uts", "sh", "-c", 'hostname "pod$RANK"; exec "$@"', "sh"]
        jobs = self.with_id([0, 0], f"sum 100000 pause {end}", before=rename)
        await_output(jobs, "paused")
        self.assertEqual(ports(host), [])
        end.touch()
        self.check_succeed(jobs)
        self.assertLess(host.bytes_sent("lo"), 100_000)


class Settings(Case):
    def test_the_interface_to_meet_on(self) -> None:
        host = self.build(networks=2)[1]
        self.check_succeed(self.with_id([0, 1], env={"CCL_KVS_IFACE": "eth1"}))
        self.assertLess(host.bytes_sent("eth0"), 100_000)
        self.assertGreater(host.bytes_sent("eth1"), 400_000)
        self.check_succeed(self.with_id([0, 0], env={"CCL_KVS_IFACE": "lo"}))
        message = r'CCL_KVS_IFACE is "ib0", but the interfaces of host0 are: eth0 \(10.77.0.1\), eth1'
        self.check_fail(self.with_id([0], env={"CCL_KVS_IFACE": "ib0"}), message)

    def test_the_address_to_meet_at(self) -> None:
        host = self.build(networks=2)[1]
        self.check_succeed(self.with_id([0, 1], env={"CCL_KVS_IP_PORT": "10.77.1.1_29600"}))
        self.assertLess(host.bytes_sent("eth0"), 100_000)
        for value, message in [
            ("10.77.1.1", "CCL_KVS_IP_PORT .* expected an address and a port"),
            ("nowhere_29600", 'cannot find the meeting\'s host "nowhere"'),
        ]:
            self.check_fail(self.with_id([0], env={"CCL_KVS_IP_PORT": value}), message)

    def test_an_address_where_rank_0_is_not(self) -> None:
        self.build(3)
        jobs = self.with_id([0, 1], env={"CCL_KVS_IP_PORT": "host2_29600", "CCL_TIMEOUT": 2})
        self.check_fail(
            jobs[1:], "rank 0 did not join within 2s: cannot reach rank 0: 10.77.0.3:29600: .*refused"
        )
        self.check_fail(jobs[:1], "rank 1 did not join within 2s")
