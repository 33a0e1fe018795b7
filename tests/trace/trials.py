"""Counts right and wrong verdicts on real jobs that are drawn at random. SEED and TRIALS choose which and how many."""

import os
import random
import shutil
from collections import Counter

from traced import BUILT, TraceCase, Variables

PATTERNS = [
    "allreduce",
    "rows and columns",
    "asynchronous buckets",
    "ring of messages",
    "reduce and broadcast",
]
FAULTS = ["balanced", "constant", "rare", "rotating"]


class Trials(TraceCase):
    def test_verdicts(self) -> None:
        shutil.rmtree(BUILT / "trials", ignore_errors=True)
        first, tally = int(os.environ.get("SEED", "0")), Counter[tuple[str, str]]()
        for seed in range(first, first + int(os.environ.get("TRIALS", "100"))):
            draw = random.Random(seed)
            ranks, pattern, fault = draw.randint(2, 8), seed % len(PATTERNS), seed % len(FAULTS)
            culprit, transport = draw.randrange(ranks), draw.choice(["shm", "shm", "tcp"])
            self.folder = self.scratch / str(seed)
            env: Variables = {"CCL_ATL_SHM": int(transport == "shm"), "CCL_KVS_IFACE": "lo"}
            self.trace(ranks, f"drawn {seed} {pattern} {fault} {culprit}", env)
            report, guilty = self.report(), {culprit} if FAULTS[fault] in ("constant", "rare") else set()
            named = set(report["stragglers"])
            is_false = named - guilty or report["slow_links"] or report["underworked"]
            verdict = "false" if is_false else "right" if named == guilty else "missed"
            tally[FAULTS[fault], verdict] += 1
            if verdict != "right":
                kept = shutil.copytree(self.folder, BUILT / f"trials/{seed}")
                print(
                    f"{verdict}: {PATTERNS[pattern]}, {FAULTS[fault]} {guilty}, {ranks} ranks, {transport}: {kept}",
                    flush=True,
                )
        for name in FAULTS:
            print(
                name,
                *(f"{tally[name, verdict]} {verdict}" for verdict in ["right", "missed", "false"]),
                sep="\t",
            )
        self.assertEqual(sum(tally[name, "false"] for name in FAULTS), 0)
