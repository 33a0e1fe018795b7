"""A real PyTorch job is traced, and its profiler's traces join the timeline."""

from pathlib import Path

from traced import BUILT, TraceCase, named

PYTHON = BUILT.parent / "pytorch/2.14/bin/python"


class PyTorch(TraceCase):
    def test_ddp_on_two_hosts(self) -> None:
        self.trace_across(
            self.build_hosts(2), [PYTHON, Path(__file__).with_name("training.py"), self.scratch]
        )
        events = self.events(self.scratch / "0.json", self.scratch / "1.json.gz")
        for rank in range(2):
            own = [event for event in events if event["pid"] == rank]
            outer, inner = named(own, "forward"), named(own, "within forward")
            self.assertEqual((len(outer), len(inner), len(named(own, "aten::linear"))), (8, 8, 48))
            for ours, theirs in zip(outer, inner, strict=True):
                self.assertGreater(theirs["ts"], ours["ts"] - 100)
                self.assertLess(theirs["ts"] + theirs["dur"], ours["ts"] + ours["dur"] + 100)
        (lateness,) = self.check_blames([1])["lateness"]
        self.assertEqual(lateness["range"], "backward")
