"""Counts right and wrong verdicts on real jobs that are drawn at random. SEED and TRIALS choose which and how many."""

import os
import random
import shutil
from collections import Counter

from traced import BUILT, Json, TraceCase, Variables

PATTERNS = [
    "allreduce",
    "rows and columns",
    "asynchronous buckets",
    "ring of messages",
    "reduce and broadcast",
]
FAULTS = ["balanced", "constant", "rare", "rotating"]
FIRST = int(os.environ.get("SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TRIALS", "100")))


class TrialCase(TraceCase):
    def keep(self, description: str) -> None:
        kept = BUILT / "trials" / self.folder.name
        shutil.rmtree(kept, ignore_errors=True)
        print(f"{description}: {shutil.copytree(self.folder, kept)}", flush=True)


class Stragglers(TrialCase):
    def test_verdicts(self) -> None:
        tally = Counter[tuple[str, str]]()
        for seed in SEEDS:
            draw = random.Random(seed)
            ranks, pattern, fault = draw.randint(2, 8), seed % len(PATTERNS), seed % len(FAULTS)
            culprit, transport = draw.randrange(ranks), draw.choice(["shm", "shm", "tcp"])
            self.folder = self.scratch / str(seed)
            env: Variables = {"CCL_ATL_SHM": int(transport == "shm"), "CCL_KVS_IFACE": "lo"}
            self.trace(ranks, f"drawn {seed} {pattern} {fault} {culprit} {draw.randint(0, 14)}", env)
            report, guilty = self.report(), {culprit} if FAULTS[fault] in ("constant", "rare") else set()
            named = set(report["stragglers"])
            is_false = named - guilty or report["slow_links"] or report["underworked"]
            verdict = "false" if is_false else "right" if named == guilty else "missed"
            tally[FAULTS[fault], verdict] += 1
            if verdict != "right":
                self.keep(
                    f"{verdict}: {PATTERNS[pattern]}, {FAULTS[fault]} {guilty}, {ranks} ranks, {transport}"
                )
        for name in FAULTS:
            print(
                name,
                *(f"{tally[name, verdict]} {verdict}" for verdict in ["right", "missed", "false"]),
                sep="\t",
            )
        self.assertEqual(sum(tally[name, "false"] for name in FAULTS), 0)


class Links(TrialCase):
    def test_verdicts(self) -> None:
        """Each job runs twice, the second time with one host's link narrowed. It counts if that doubles its time."""
        tally, all_hosts = Counter[str](), self.build_hosts(5)
        for seed in SEEDS[: len(SEEDS) // 4]:
            draw, pattern = random.Random(seed), seed % len(PATTERNS)
            hosts = all_hosts[: draw.randint(2, 5)]
            culprit, rate, power = draw.choice(hosts), draw.randint(20, 200), draw.randint(11, 14)
            reports: list[Json] = []
            for change in ["true", f"tc qdisc add dev eth0 root tbf rate {rate}mbit burst 8k latency 1s"]:
                self.folder = self.scratch / f"{seed}-{len(reports)}"
                culprit.run("sh", "-c", change).success()
                self.trace_across(hosts, f"drawn {seed} {pattern} 0 0 {power}")
                reports.append(self.report())
            culprit.run("sh", "-c", "tc qdisc delete dev eth0 root").success()
            before, after = reports
            places = [{host["name"] for host in link["hosts"]} for link in after["slow_links"]]
            is_false = before["slow_links"] or before["stragglers"] or after["stragglers"]
            if is_false or any(culprit.name not in place for place in places):
                verdict = "false"
            elif after["seconds"] < 2 * before["seconds"]:
                continue
            else:
                verdict = "missed" if not places else "right" if len(places[0]) <= 2 else "vague"
            tally[verdict] += 1
            if verdict != "right":
                self.keep(f"{verdict}: {PATTERNS[pattern]}, {culprit.name} of {len(hosts)} at {rate} Mbit/s")
        print("slow link", dict(tally))
        self.assertEqual(tally["false"], 0)
