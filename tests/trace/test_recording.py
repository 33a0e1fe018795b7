"""Every kind of call is recorded, and nothing that happens to the file hurts the job."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import DEADLINE, wait_until
from traced import BUILT, CCL, JOB, TraceCase, execute, named, output


class Calls(TraceCase):
    def test_every_way_of_calling(self) -> None:
        self.trace(2, "kinds")
        events = self.events()
        calls = [it for it in events if it.get("cat") == "ccl" and it["ph"] == "X" and it["pid"] == 1]
        keys = ["bytes", "sequence", "mode", "root", "peer", "tag"]
        found = [(it["name"], *(it["args"][key] for key in keys if key in it["args"])) for it in calls]
        expected = [
            ("allreduce", 1, 1),
            ("allreduce", 1, 2),
            ("broadcast", 1 << 20, 3, 1),
            ("allreduce", 2, 4, "queued"),
            ("allreduce", 3, 5, "fused"),
            ("allreduce", 4, 6, "fused"),
            ("allgather", 6, 7, "queued"),
            ("send", 5, 1, "queued", 0),
            ("recv", 5, 1, "queued", 0),
            ("recv", 7, 1, 0, 8),
            ("recv", 7, 1, 0, 9),
            ("recv", 7, 2, 0, 8),
        ]
        self.assertCountEqual(found, expected)
        self.assertEqual(
            {(it["args"]["communicator"], it["args"]["transport"]) for it in calls}, {(1, "shm")}
        )
        self.assertEqual(named(calls, "allreduce")[1]["args"]["algorithm"], "recursive_doubling")
        self.assertGreater(sum(it["args"]["wait_us"] for it in calls if "tag" in it["args"]), 60_000)
        self.assertEqual(len(named(events, '"quoted" </script><b>&amp; \x1b[31m \\ é')), 2)
        self.assertEqual(len(named(events, "join")), 2)

    def test_on_a_gpu(self) -> None:
        (self.scratch / "libcuda.so").symlink_to(BUILT / "libcuda.so")
        self.trace(2, "gpu", {"LD_LIBRARY_PATH": self.scratch})
        events = [it for it in self.events() if it["pid"] == 0]
        calls = named(events, "allreduce")
        found = [(it["args"]["sequence"], it["args"]["bytes"], it["args"]["transport"]) for it in calls]
        self.assertEqual(found, [(number, 400, "gpu") for number in range(1, 21)])
        # By the GPU's clock, each replay starts within its step and waits there for rank 1.
        steps = named(events, "step")
        is_within = [0 < call["ts"] - it["ts"] < it["dur"] for call, it in zip(calls, steps, strict=True)]
        self.assertGreater(sum(is_within), 16)
        self.assertGreater(sum(it["args"]["wait_us"] for it in calls), 20 * 15_000)
        self.check_blames([1])

    def test_from_c(self) -> None:
        output(CCL, "run", "-n", 2, "--", BUILT / "traced-c", env={"CCL_TRACE": self.folder})
        events = [it for it in self.events() if it["pid"] == 1]
        (outer,), (inner,), (call,) = (named(events, name) for name in ["outer", "inner \ufffd", "barrier"])
        times = [it["ts"] for it in [outer, inner, call]] + [
            it["ts"] + it["dur"] for it in [call, inner, outer]
        ]
        self.assertEqual(times, sorted(times))
        self.assertEqual(self.report()["caveats"], [])

    def test_from_cpp(self) -> None:
        output(CCL, "run", "-n", 3, "--", BUILT / "traced-cpp", env={"CCL_TRACE": self.folder})
        (calls,) = self.check_blames([1])["lateness"][0]["late_in"]
        self.assertEqual((calls["collective"], calls["bytes"]), ("allreduce", 20))

    def test_as_spans(self) -> None:
        output(BUILT / "examples/spans", self.scratch / "spans.json")
        ends = [
            it
            for it in named(json.loads((self.scratch / "spans.json").read_text()), "allreduce")
            if it["ph"] == "E"
        ]
        found = sorted((int(it["args"]["sequence"]), int(it["args"]["bytes"])) for it in ends)
        self.assertEqual(found, [(1 + number // 2, 4 << 16) for number in range(20)])


class Endings(TraceCase):
    def test_a_killed_rank(self) -> None:
        self.launch(3, "die 1")
        report = self.check_blames([1])
        self.assertEqual([(it["calls"], it["has_ended"]) for it in report["ranks"]][1], (12, False))
        self.assertIn("failed on rank 0, rank 2. There is no record of it on rank 1.", self.text())
        self.assertEqual(named(self.events(), "doomed")[0]["args"], {"outcome": "unfinished"})

    def test_a_job_that_hangs(self) -> None:
        def is_stuck() -> bool:
            return "never ended on rank 0, rank 1." in execute(CCL, "trace", "report", self.folder).stdout

        command = list(map(str, [CCL, "run", "-n", 3, "--", JOB, "hang", 2]))
        with subprocess.Popen(
            command, env={"CCL_TRACE": str(self.folder)}, stderr=subprocess.DEVNULL
        ) as launcher:
            wait_until("the running job's trace shows it", is_stuck)
            launcher.send_signal(signal.SIGKILL)
        self.assertEqual([it["absent"] for it in self.report()["unfinished"]], [[2]])
        self.assertEqual(self.report()["summary"][0], "Some calls did not finish, for lack of rank 2.")
        self.assertNotIn("no rank holds", self.text().lower())

    def test_a_call_that_fails_with_its_sibling(self) -> None:
        self.assertEqual(self.launch(2, "siblings").returncode, 0)
        (call,) = named(self.events(), "allreduce")
        self.assertEqual((call["args"]["communicator"], call["args"]["outcome"]), (2, "failed"))

    def test_forked_children(self) -> None:
        self.trace(2, "fork")
        events = self.events()
        self.assertEqual([len(named(events, name)) for name in ["parent", "child", "barrier"]], [10, 0, 10])
        self.assertEqual((len(list(self.folder.iterdir())), self.report()["caveats"]), (2, []))


class Guest(TraceCase):
    def behave(self, how: str) -> None:
        output(
            "prlimit",
            "--nofile=64",
            CCL,
            "run",
            "-n",
            1,
            "--",
            BUILT / "guest",
            how,
            env={"CCL_TRACE": self.folder},
        )

    def test_calls_and_open_ranges_at_exit(self) -> None:
        self.behave("exit")
        events = self.events()
        self.assertEqual((len(named(events, "barrier")), len(named(events, "open"))), (2, 3))
        self.assertEqual(len({it["tid"] for it in named(events, "open")}), 1)

    def test_threads_take_no_descriptors(self) -> None:
        self.behave("threads")
        self.assertEqual(len(named(self.events(), "thread")), 100)

    def test_exit_from_a_signal_handler(self) -> None:
        for _ in range(40):
            self.behave("signal")
        self.assertEqual(self.report()["caveats"], [])


class Files(TraceCase):
    def mount(self, name: str, *arguments: str) -> Path:
        (self.scratch / name).mkdir()
        output("mount", *arguments, "none", self.scratch / name)
        return self.scratch / name

    def check_accounts_for(self, calls: int) -> None:
        """Of one rank, which has also marked one range."""
        report = self.report()
        self.assertEqual(report["calls"] + report["lost_events"], calls + 1)
        self.assertRegex(report["caveats"][0], r"^Lost \d+ events of rank 0")
        self.assertEqual(named(self.events(), "allreduce")[-1]["args"]["sequence"], calls)

    def check_warns_once(self, ended: subprocess.CompletedProcess[str], words: str) -> None:
        self.assertEqual(ended.returncode, 0, ended)
        self.assertRegex(ended.stderr, rf"\Accl\[0\] warn: cannot write .*{words}.*\n\Z")

    def test_the_size_is_bounded(self) -> None:
        for file_system in ["tmpfs", "ramfs"]:  # Only the first is mapped.
            with self.subTest(file_system):
                self.folder = self.mount(file_system, "--types", file_system)
                self.trace(1, "flood 30000", {"CCL_TRACE_SIZE": "128k"})
                self.assertEqual([it.stat().st_size for it in self.folder.iterdir()], [128 << 10])
                self.check_accounts_for(30000)

    def test_a_full_disk(self) -> None:
        self.folder = self.mount("small", "--types", "tmpfs", "--options", "size=300k")
        self.check_warns_once(self.launch(1, "flood 30000"), "No space left")
        self.check_accounts_for(30000)
        self.check_warns_once(self.launch(1, "flood 30000"), "No space left")

    def test_a_full_disk_that_is_not_mapped(self) -> None:
        small = self.mount("small", "--types", "tmpfs", "--options", "size=300k")
        layers = ["lower", "upper", "work"]
        for layer in layers:
            (small / layer).mkdir()
        options = ",".join(f"{layer}dir={small / layer}" for layer in layers)
        self.folder = self.mount("overlay", "--types", "overlay", "--options", options)
        self.check_warns_once(self.launch(1, "flood 30000"), "No space left")
        self.check_accounts_for(30000)

    def test_a_killed_rank_whose_file_is_not_mapped(self) -> None:
        self.folder = self.mount("unmapped", "--types", "ramfs")
        self.launch(2, "die 1")
        self.assertEqual(self.report()["ranks"][1]["calls"], 12)

    def test_a_limit_on_the_size_of_files(self) -> None:
        self.trace(1, "flood 200000", before=["prlimit", "--fsize=8000000"])
        self.assertGreater(self.report()["lost_events"], 0)

    def test_an_unwritable_folder(self) -> None:
        folder = self.mount("locked", "--types", "tmpfs", "--read-only")
        ended = execute(JOB, "threads", 1, env={"CCL_TRACE": folder})
        self.assertEqual((ended.returncode, ended.stderr.count("\n")), (0, 1))
        self.assertIn("Read-only file system", ended.stderr)

    def test_two_jobs_in_one_folder(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.trace, [2, 3], ["flood 100", "flood 200"]))
        self.assertCountEqual([self.report("--job", job)["calls"] for job in [1, 2]], [200, 600])
        self.assertIn("holds 2 jobs", execute(CCL, "trace", "report", self.folder).stderr)

    def test_a_long_merge_shows_progress(self) -> None:
        self.trace(1, "flood 50000")
        command = list(map(str, [CCL, "trace", "merge", self.folder, "-o", "/dev/stdout"]))
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as merge:
            assert merge.stdout
            merge.stdout.read(1)
            time.sleep(1.1)  # The full pipe holds it up.
            self.assertRegex(merge.communicate(timeout=DEADLINE)[1], r"^ccl: writing, \d+%\n")

    def test_a_failed_write_leaves_the_old_file(self) -> None:
        self.trace(1, "flood 1000")
        before = self.merge().read_text()
        limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 8; exec "$@"', "-"]
        ended = execute(*limited, CCL, "trace", "merge", self.folder, "-o", self.scratch / "merged.json")
        self.assertEqual((ended.returncode, (self.scratch / "merged.json").read_text()), (1, before))
        self.assertEqual(len(list(self.scratch.glob("merged*"))), 1)

    def test_bad_arguments(self) -> None:
        self.trace(1, "flood 1")
        other, target = self.scratch / "other.json", self.scratch / "out.json"
        other.write_text('{"traceEvents": [')
        for words, cause in [
            (f"report {self.scratch}/none", "No such file"),
            (f"report {self.scratch}", "holds no trace"),
            (f"report {self.folder} --job 2", "--job is 2"),
            (f"report {self.folder} --html {self.scratch}/none/page", "cannot write"),
            (f"merge {self.folder} -o /dev/full", "No space left"),
            (f"merge {self.folder} -o {target} --from 2 --to 1", "--from must be before --to"),
            (f"merge {self.folder} {other} -o {target}", "other.json"),
            (f"merge {self.folder} {other} -o {other}", "both a profile"),
            (f"merge {self.folder} -o {next(self.folder.iterdir())}", "not overwritten"),
        ]:
            ended = execute(CCL, "trace", *words.split())
            self.assertEqual((ended.returncode, cause in ended.stderr), (1, True), ended)
        self.assertFalse(os.path.exists(target))
