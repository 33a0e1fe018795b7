"""Makes two tap devices, and passes each frame from one to the other so many seconds late."""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x2, 0x1000


def tap(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return device


def relay(first: int, second: int, seconds: float) -> None:
    queue: deque[tuple[float, int, bytes]] = deque()
    while True:
        patience = max(0, queue[0][0] - time.monotonic()) if queue else None
        for device in select.select([first, second], [], [], patience)[0]:
            other = second if device == first else first
            queue.append((time.monotonic() + seconds, other, os.read(device, 1 << 16)))
        while queue and queue[0][0] <= time.monotonic():
            with suppress(OSError):  # The tap is not up yet.
                os.write(*queue.popleft()[1:])


if __name__ == "__main__":
    taps = tap(sys.argv[1]), tap(sys.argv[2])
    print("ready", flush=True)
    relay(*taps, float(sys.argv[3]))
