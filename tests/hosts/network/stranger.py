"""Finds the ports of a job on a host of the lab, and tries each as a stranger would. It then stays connected.

It takes the host's address, the ports to scan, and a file of what real callers sent, as lines of hexadecimal.
"""

import random
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

MAGIC = b"ccl-rs\0"
GREETING_BYTES, CHALLENGE_BYTES = 72, 48


def is_open(address: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return probe.connect_ex((address, port)) == 0


def say(address: str, port: int, words: bytes) -> socket.socket:
    connection = socket.create_connection((address, port), timeout=20)
    with suppress(ConnectionError):
        connection.sendall(words)
    return connection


def answer(connection: socket.socket) -> bytes:
    """All that comes until the other end hangs up, as it must."""
    heard = b""
    with connection, suppress(ConnectionError):
        while more := connection.recv(1 << 16):
            heard += more
    return heard


def pester(address: str, port: int, overheard: list[bytes]) -> list[socket.socket]:
    for garbage in [random.Random(port).randbytes(100_000), b"\xff" * 200, b"GET / HTTP/1.1\r\n" * 9]:
        assert answer(say(address, port, garbage)) == b""
    held = [say(address, port, b"") for _ in range(300)]
    for words in overheard:
        other_version = MAGIC + bytes([words[len(MAGIC)] + 1]) + words[len(MAGIC) + 1 :]
        other_nonce = words[:24] + bytes(16) + words[40:]
        assert answer(say(address, port, other_version)) == answer(say(address, port, other_nonce)) == b""
        challenge = answer(say(address, port, words))
        assert len(challenge) in [0, CHALLENGE_BYTES]
        held += [say(address, port, words[:length]) for length in [1, 8, 40, GREETING_BYTES - 1]]
        if challenge:
            print("replayed")
            held += [say(address, port, words[:GREETING_BYTES]) for _ in range(150)]
    return held


if __name__ == "__main__":
    host, first, last, file = sys.argv[1:]
    assert host.startswith("10.77."), "it is for the lab alone"
    recordings = list(map(bytes.fromhex, Path(file).read_text().split()))
    found = [port for port in range(int(first), int(last) + 1) if is_open(host, port)]
    connections = [pester(host, port, recordings) for port in found]
    print("pestered", found, flush=True)
    signal.pause()
