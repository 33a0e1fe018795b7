"""What the tests of launchers share."""

import json
import os
import re
import unittest
from collections.abc import Callable, Mapping
from pathlib import Path

from lab import Job, Lab, Outcome, Word

TOOLS = Path(os.environ["LAUNCHERS"])
CCL = TOOLS / "ccl"
STEPS = TOOLS / "steps"
BENCH: list[Word] = [CCL, "bench", "--json", "-b", "8", "-e", "512K", "-f", "256", "-n", "2", "-w", "1"]

ONE_HOST = ["host0"] * 3
TWO_HOSTS = ["host0", "host0", "host1"]

Launch = Callable[..., Outcome]
"""Runs its arguments as the ranks of one job."""


class Case(unittest.TestCase):
    """Has a lab of two hosts, for all tests of a class."""

    lab: Lab
    variables: dict[str, Word]

    @classmethod
    def setUpClass(cls) -> None:
        cls.lab = cls.enterClassContext(Lab(hosts=2))
        cls.variables = {"CCL_TIMEOUT": 20, "CCL_ROOT": TOOLS, "CCL_ATL_TRANSPORT": "auto"}

    def start(self, *command: Word, host: int = 0, env: Mapping[str, Word] | None = None) -> Job:
        return self.lab.hosts[host].start(*command, env={**self.variables, **(env or {})})

    def execute(self, *command: Word, env: Mapping[str, Word] | None = None) -> Outcome:
        return self.start(*command, env=env).finish()

    def check_joined(self, outcome: Outcome, hosts: list[str], times: int = 1) -> None:
        """Each rank must have joined on its host, so many times."""
        expected = [f"joined as rank {rank} of {len(hosts)} on {host}" for rank, host in enumerate(hosts)]
        found = re.findall(r"joined as rank \d+ of \d+ on host\d", outcome.success())
        self.assertCountEqual(found, expected * times, outcome.output)

    def check_bench(self, outcome: Outcome, ranks: int) -> None:
        """There must be one report, not one from each rank."""
        report, end = json.JSONDecoder().raw_decode(outcome.success(), outcome.output.index("{"))
        self.assertEqual((report["ranks"], report["wrong"]), (ranks, 0))
        self.assertNotIn("{", outcome.output[end:])

    def check_works(self, launch: Launch, hosts: list[str]) -> None:
        self.check_joined(launch(STEPS, "join", "fork", "join"), hosts, times=2)
        self.check_bench(launch(*BENCH), len(hosts))

    def check_lives_with_mpi(self, launch: Launch, mpi: str, hosts: list[str]) -> None:
        for order in ["join", "init join use join finalize", "join join init use join finalize"]:
            with self.subTest(order):
                outcome = launch(TOOLS / f"steps-{mpi}", *order.split())
                self.check_joined(outcome, hosts, times=order.count("join"))


def merged(jobs: list[Job]) -> Outcome:
    """Waits for jobs that are parts of one."""
    outcomes = [job.finish() for job in jobs]
    status = next((outcome.status for outcome in outcomes if outcome.status), 0)
    return Outcome(outcomes[0].command, status, "".join(outcome.output for outcome in outcomes))
