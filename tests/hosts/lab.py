"""Several hosts on one machine, as namespaces on a bridge.

A test script calls `isolate()` first. From then on it runs in a private set of namespaces, which
reach no real network, and which take every process, link and mount with them when it ends, however it ends.

    isolate()
    with Lab(hosts=2) as lab:
        a, b = lab.hosts
        server = a.start("program", "--listen", a.addresses[0])
        print(b.run("program", "--connect", a.name).output)
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

Word = str | int | Path

SSH = Path(__file__).resolve().with_name("ssh")
"""Stands in for ssh between the hosts."""

PRIVATE = Path("/run/lab")
"""A folder that all hosts share, and that ends with the script."""

DEADLINE = 120


def isolate() -> None:
    """Runs this script again in namespaces of its own, as root or through sudo. Returns only there."""
    if "CCL_LAB" not in os.environ:
        as_root = ["sudo", "--non-interactive", "--preserve-env"] if os.geteuid() else []
        unshare = ["unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        command = [*as_root, *unshare, "env", "CCL_LAB=1", sys.executable, *sys.argv]
        os.execvp(command[0], command)
    del os.environ["CCL_LAB"]
    assert os.getpid() == 1, "CCL_LAB is set outside the lab"
    if script := os.fork():
        _be_init(script)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    _do("mount", "--types", "tmpfs", "lab", "/run")
    PRIVATE.mkdir()
    (PRIVATE / "hosts").touch()
    _do("mount", "--bind", PRIVATE / "hosts", "/etc/hosts")
    _do("ip", "link", "set", "lo", "up")


def _be_init(script: int) -> NoReturn:
    """Reaps orphans, as daemons expect, and ends with the script."""
    # The first process gets only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    while (ended := os.wait())[0] != script:
        pass
    os._exit(os.waitstatus_to_exitcode(ended[1]) % 256)


def wait_until(what: str, is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not is_so():
        assert time.monotonic() < deadline, f"waited {DEADLINE} s until {what}"
        time.sleep(0.02)


def _do(*command: Word) -> None:
    subprocess.run(list(map(str, command)), check=True, timeout=DEADLINE)


@dataclass
class Outcome:
    """How a command ended. The output has both its streams."""

    command: str
    status: int
    output: str

    def success(self) -> str:
        assert self.status == 0, f"{self.command} ended with {self.status}:\n{self.output}"
        return self.output

    def failure(self) -> str:
        assert self.status != 0, f"{self.command} succeeded:\n{self.output}"
        return self.output


class Job:
    """A running command."""

    def __init__(self, command: list[str], environment: Mapping[str, str], folder: Path) -> None:
        self.command = " ".join(command)
        log, name = tempfile.mkstemp(dir=folder)
        self.log = Path(name)
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        os.close(log)

    def output(self) -> str:
        """What it has printed so far."""
        return self.log.read_text(errors="replace")

    def finish(self, seconds: float = DEADLINE) -> Outcome:
        try:
            return Outcome(self.command, self.process.wait(seconds), self.output())
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise AssertionError(f"{self.command} ran over {seconds} s:\n{self.output()}") from None


class Host:
    """Has its own name, network stack and /dev/shm. On network N its interface is ethN."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.addresses: list[str] = []
        self.folder = folder / name
        self.folder.mkdir()
        self._jobs: list[Job] = []
        prepare = (
            f"hostname {name}; ip link set lo up; mount -t tmpfs shm /dev/shm; echo; exec sleep infinity"
        )
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--ipc", "--mount", "sh", "-ec", prepare], stdout=subprocess.PIPE
        )
        assert self._holder.stdout
        with self._holder.stdout as ready:
            assert ready.readline(), f"cannot make {name}"
        self.pid = self._holder.pid
        (PRIVATE / f"{name}.pid").write_text(str(self.pid))

    def start(self, *command: Word, env: Mapping[str, Word] | None = None) -> Job:
        """Starts a command that has only PATH, HOME, TMPDIR and `env`. All hosts of a lab share one HOME."""
        enter = [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--uts",
            "--ipc",
            "--mount",
            f"--wd={Path.cwd()}",
        ]
        basics = {"PATH": os.environ["PATH"], "HOME": self.folder.parent, "TMPDIR": self.folder}
        environment = {name: str(value) for name, value in {**basics, **(env or {})}.items()}
        self._jobs.append(Job([*enter, *map(str, command)], environment, self.folder))
        return self._jobs[-1]

    def run(self, *command: Word, env: Mapping[str, Word] | None = None) -> Outcome:
        return self.start(*command, env=env).finish()

    def bytes_sent(self, interface: str = "eth0") -> int:
        rows = (line.split(":") for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()[2:])
        return next(int(counts.split()[8]) for name, counts in rows if name.strip() == interface)

    def close(self) -> None:
        """Kills every process on this host."""
        network = os.readlink(f"/proc/{self.pid}/ns/net")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(process / "ns/net") == network:
                    os.kill(int(process.name), signal.SIGKILL)
        for child in [self._holder, *(job.process for job in self._jobs)]:
            child.kill()
            child.wait()


class Lab(ExitStack):
    """Hosts named host0, host1 and so on, each on every network. A name resolves to the address on network 0.

    Network N is the bridge netN, and its port for a host is named like host0-N. There is one lab at a time.
    """

    def __init__(self, hosts: int = 2, networks: int = 1, ipv6_only: bool = False) -> None:
        super().__init__()
        assert os.getppid() == 1 and PRIVATE.exists(), "call isolate() first"
        self.folder = Path(tempfile.mkdtemp(dir=PRIVATE))
        self.hosts = [Host(f"host{number}", self.folder) for number in range(hosts)]
        for host in self.hosts:
            self.callback(host.close)
        for network in range(networks):
            self._add_network(network, ipv6_only)
        names = [f"{host.addresses[0]} {host.name}\n" for host in self.hosts if host.addresses]
        (PRIVATE / "hosts").write_text("".join(["127.0.0.1 localhost\n::1 localhost\n", *names]))

    def __enter__(self) -> Self:
        return self

    def _add_network(self, network: int, ipv6_only: bool) -> None:
        bridge, interface = f"net{network}", f"eth{network}"
        _do("ip", "link", "add", bridge, "up", "type", "bridge")
        self.callback(_do, "ip", "link", "delete", bridge)
        for number, host in enumerate(self.hosts, 1):
            port = f"{host.name}-{network}"
            peer = ["peer", "name", interface, "netns", str(host.pid)]
            _do("ip", "link", "add", port, "up", "master", bridge, "type", "veth", *peer)
            self.callback(_do, "ip", "link", "delete", port)
            address = f"fd77:{network + 1}::{number}" if ipv6_only else f"10.77.{network}.{number}"
            prefix = "64 nodad" if ipv6_only else "24"
            script = f"ip address add {address}/{prefix} dev {interface}; ip link set {interface} up"
            host.run("sh", "-ec", script).success()
            host.addresses.append(address)
