"""Runs GPU tests with their ranks spread unevenly over three hosts. The argument is the program that has them."""

import os
import sys

from lab import Lab, isolate

TESTS = [
    "relay::nine_ranks",
    "conformance::eight_ranks",
    "sharing::children_outlive",
    "failures::a_rank_dies",
]


def main() -> None:
    isolate()
    with Lab(hosts=3) as lab:
        hosts = ",".join(f"/proc/{host.pid}/ns/net" for host in lab.hosts)
        variables = {"TEST_HOSTS": hosts, "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        for test in TESTS:
            before = lab.hosts[1].bytes_sent()
            output = lab.hosts[0].start(sys.argv[1], test, env=variables).finish(120).success()
            assert " 1 passed;" in output and lab.hosts[1].bytes_sent() > before, output
            print(f"ok     {test}, on several hosts")


if __name__ == "__main__":
    main()
