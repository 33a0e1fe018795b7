#!/usr/bin/env python3
"""Times a long allreduce between hosts whose links are rate-limited, beside a bare socket exchange on those links.

    slow_link.py PREFIX

The bound is the time that a link's raw rate takes for the least that must cross it: 2(H - 1)/H of the buffer, with
H hosts. Ethernet, IP and TCP headers take 4.4% of that rate. It fails below 90% of the bound.
"""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "hosts"))
from lab import Lab, isolate

BITS_PER_SECOND = 500_000_000
BYTES = 32 << 20
PORT = 29600
TARGET = 0.9
# The ranks on each host.
LAYOUTS = [[1, 1], [2, 2], [3, 1, 2], [2, 2, 2, 2]]


def pass_round(following: str, size: int) -> None:
    """Sends to the following host while receiving from the one before, and prints the seconds."""
    with socket.create_server(("", PORT + 1)) as listener:
        time.sleep(0.5)
        with socket.create_connection((following, PORT + 1)) as out, listener.accept()[0] as incoming:
            data, room = bytes(size), bytearray(size)
            for _ in range(2):
                started = time.monotonic()
                with ThreadPoolExecutor() as pool:
                    pool.submit(out.sendall, data)
                    assert incoming.recv_into(room, size, socket.MSG_WAITALL) == size
            print(time.monotonic() - started)


def measure(ccl: Path, layout: list[int]) -> bool:
    crossing = 2 * (len(layout) - 1) * BYTES // len(layout)
    with Lab(hosts=len(layout)) as lab:
        limit = f"tc qdisc add dev eth0 root tbf rate {BITS_PER_SECOND} burst 256k latency 50ms"
        for host in lab.hosts:
            host.run(*limit.split()).success()
        ring = zip(lab.hosts, [*lab.hosts[1:], lab.hosts[0]], strict=True)
        jobs = [host.start(sys.executable, __file__, following.name, crossing) for host, following in ring]
        bare = max(float(job.finish().success()) for job in jobs)

        seats = [host for host, ranks in zip(lab.hosts, layout, strict=True) for _ in range(ranks)]
        meeting = {"MASTER_ADDR": "host0", "MASTER_PORT": str(PORT), "CCL_SECRET": "slow link"}
        bench = [str(ccl), *f"bench -b {BYTES} -e {BYTES} -n 3 -w 1 --json".split()]
        jobs = [
            host.start(*bench, env={**meeting, "RANK": rank, "WORLD_SIZE": len(seats)})
            for rank, host in enumerate(seats)
        ]
        reports = [job.finish().success() for job in jobs]
    ours: float = json.loads(reports[0])["results"][0]["out_of_place"]["time_us"] / 1e6
    bound = 8 * crossing / BITS_PER_SECOND
    print(f"ranks {layout}: {bound / ours:.1%} of the bound; a bare socket {bound / bare:.1%}")
    return bound / ours >= TARGET


if __name__ == "__main__":
    if len(sys.argv) == 3:
        pass_round(sys.argv[1], int(sys.argv[2]))
    elif len(sys.argv) == 2:
        isolate()
        verdicts = [measure(Path(sys.argv[1]).resolve() / "bin/ccl", layout) for layout in LAYOUTS]
        sys.exit(not all(verdicts))
    else:
        sys.exit(__doc__)
