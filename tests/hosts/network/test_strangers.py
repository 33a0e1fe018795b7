"""Nobody without the secret joins a job or disturbs it, even after listening to its traffic."""

import socket
import struct
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from lab import Job, wait_until
from ranks import BARE, PORT, WORK, Case, Variables, await_output, connections, ports, shell
from stranger import GREETING_BYTES, MAGIC

SCANNED = PORT - 500, PORT + 500
FEW_DESCRIPTORS = ["prlimit", "--nofile=100"]
ETH_P_ALL, SO_RCVBUFFORCE = 3, 33


class Wiretap:
    """Records the TCP traffic of one host, at its port on the bridge."""

    def __init__(self, port: str) -> None:
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self.socket.bind((port, ETH_P_ALL))
        self._streams: defaultdict[bytes, bytes] = defaultdict(bytes)

    def streams(self) -> list[bytes]:
        """What has gone in each direction of each connection."""
        with suppress(BlockingIOError):
            while frame := self.socket.recv(1 << 18):
                if struct.unpack_from("!H9xB", frame, 12) == (0x0800, socket.IPPROTO_TCP):
                    self._streams[frame[26:38]] += frame[34 + (frame[46] >> 4) * 4 :]
        return list(self._streams.values())

    def calls(self) -> list[bytes]:
        """The starts of the streams that have a caller's greeting and proof."""
        return [it[:200] for it in self.streams() if it.startswith(MAGIC) and len(it) > GREETING_BYTES + 32]


class Strangers(Case):
    def setUp(self) -> None:
        for host in self.build(4)[:3]:
            shell(host, f"echo {SCANNED[0]} {SCANNED[1]} > /proc/sys/net/ipv4/ip_local_port_range")
            shell(host, f"echo {PORT} > /proc/sys/net/ipv4/ip_local_reserved_ports")
        self.wiretap = Wiretap("host1-0")
        self.addCleanup(self.wiretap.socket.close)

    def pester(self, *numbers: int) -> None:
        """Sets strangers, and ranks of another job, on all ports of these hosts."""
        recordings, others, replays = self.new_file(), [], 0
        recordings.write_text("\n".join(call.hex() for call in self.wiretap.calls()))
        for host in [self.lab.hosts[number] for number in numbers]:
            script = Path(__file__).with_name("stranger.py")
            arguments = [script, host.addresses[0], str(SCANNED[0]), str(SCANNED[1]), recordings]
            stranger = self.lab.hosts[3].start(
                "prlimit", "--nofile=4096", sys.executable, *map(str, arguments)
            )
            await_output([stranger], f"pestered {ports(host)}")
            replays += stranger.output().count("replayed")
            for port in ports(host):
                env: Variables = {
                    "MASTER_ADDR": host.name,
                    "MASTER_PORT": port,
                    "CCL_SECRET": "another job's",
                }
                others.append(self.start(3, 2, 3, "join env", env))
        self.assertGreater(replays, 0)
        self.check_fail(others, "it belongs to another job")

    def test_while_it_joins_and_while_it_runs(self) -> None:
        first_use, end = self.new_file(), self.new_file()

        def start(rank: int) -> Job:
            steps = f"join env pause {first_use} {WORK} until {end} {WORK}"
            return self.start(rank, rank, 3, steps, {**BARE, "CCL_TIMEOUT": 120}, FEW_DESCRIPTORS)

        jobs = [start(0), start(1)]
        wait_until("rank 1 has called", lambda: bool(self.wiretap.calls()))
        self.pester(0)
        self.assertGreater(len(connections(self.lab.hosts[0])), 20)
        jobs.append(start(2))
        await_output(jobs, "paused")
        self.pester(0, 1)
        first_use.touch()
        self.pester(0, 1)
        end.touch()
        self.check_succeed(jobs)

    def test_no_secret_is_sent(self) -> None:
        file = self.new_file()
        jobs = [
            self.start(0, 0, 2, f"make {file} join {file} sum 9"),
            self.start(1, 1, 2, f"join {file} sum 9"),
        ]
        self.check_succeed(jobs + self.at_address([0, 1], "sum 9"))
        # Each job has a meeting, news and data.
        self.assertGreaterEqual(len(self.wiretap.calls()), 6)
        key, traffic = file.read_bytes()[8:24], b"".join(self.wiretap.streams())
        for secret in [key, key.hex().encode(), str(BARE["CCL_SECRET"]).encode()]:
            self.assertNotIn(secret[:8], traffic)
            self.assertNotIn(secret[-8:], traffic)
