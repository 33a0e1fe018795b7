"""A real PyTorch job is traced, and its profiler's traces join the timeline."""

from pathlib import Path

from browser import BrowserCase
from traced import BUILT, CCL, execute, named

PYTHON = BUILT.parent / "pytorch/2.14/bin/python"
SLACK = 500
"""The microseconds by which the profiler's own clock may be off."""


class PyTorch(BrowserCase):
    def test_ddp_on_two_hosts(self) -> None:
        self.trace_across(
            self.build_hosts(2), [PYTHON, Path(__file__).with_name("training.py"), self.scratch]
        )
        profiles = [self.scratch / "0.json", self.scratch / "1.json.gz"]
        events = self.events(*profiles)
        for profile in profiles:
            self.assertIn(
                "not overwritten", execute(CCL, "trace", "merge", self.folder, "-o", profile).stderr
            )
        for rank in range(2):
            own = [event for event in events if event["pid"] == rank]
            outer, inner = named(own, "forward"), named(own, "within forward")
            self.assertEqual((len(outer), len(inner), len(named(own, "aten::linear"))), (8, 8, 48))
            for ours, theirs in zip(outer, inner, strict=True):
                self.assertGreater(theirs["ts"], ours["ts"] - SLACK)
                self.assertLess(theirs["ts"] + theirs["dur"], ours["ts"] + ours["dur"] + SLACK)
        (lateness,) = self.check_blames([1])["lateness"]
        self.assertEqual(lateness["range"], "backward")
        page = self.perfetto(*profiles)
        self.assertEqual(self.query(page, "select count(*) from slice where name = 'aten::linear'"), [[96]])
        page.evaluate("app.trace.workspace.flatTracks.forEach((track) => track.expand())")
        page.evaluate("waitForPerfettoIdle()")
        page.screenshot(path=BUILT / "pytorch.png")
