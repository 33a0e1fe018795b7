"""Ranges that a program marks in its trace."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import ccl_rs
from ccl_rs import trace_range
from forked import DEADLINE, Case, on_ranks

ODD_NAME = 'a "name" <b>é\0'


@trace_range("countdown")
def countdown(steps: int) -> int:
    """Calls itself."""
    return steps and countdown(steps - 1) + 1


@trace_range("coroutine")
async def coroutine() -> str:
    await asyncio.sleep(0)
    with trace_range("resumed coroutine"):
        return "done"


@trace_range("generator")
def generator() -> Iterator[int]:
    yield 1
    with trace_range("resumed generator"):
        yield 2


class Ranges(Case):
    def mark(self) -> None:
        with trace_range("step"), ccl_rs.Communicator.join(ccl_rs.new_id(), 0, 1) as world:
            with self.assertRaises(KeyError), trace_range(ODD_NAME):
                world.barrier()
                raise KeyError
            self.assertEqual((countdown(2), asyncio.run(coroutine()), list(generator())), (2, "done", [1, 2]))

    @on_ranks(1)
    def test_they_enclose_what_they_mark(self) -> None:
        os.environ["CCL_TRACE"] = str(self.folder)
        self.mark()
        merged = self.folder / "merged.json"
        command: list[str | Path] = [
            Path(sys.executable).with_name("ccl"),
            "trace",
            "merge",
            self.folder,
            "-o",
            merged,
        ]
        subprocess.run(command, check=True, timeout=DEADLINE)
        events = [event for event in json.loads(merged.read_text())["traceEvents"] if event["ph"] == "X"]
        spans = {event["name"]: (event["ts"], event["ts"] + event["dur"]) for event in events}
        self.assertEqual([event["name"] for event in events].count("countdown"), 3)
        for outer, inner in [
            ("step", ODD_NAME),
            (ODD_NAME, "barrier"),
            ("coroutine", "resumed coroutine"),
            ("generator", "resumed generator"),
        ]:
            times = [spans[outer][0], *spans[inner], spans[outer][1]]
            self.assertEqual(times, sorted(times), (outer, inner))
        self.assertLess(spans[ODD_NAME][1], spans["countdown"][0])

    @on_ranks(1)
    def test_without_a_trace_they_change_nothing(self) -> None:
        self.mark()
        self.assertEqual((countdown.__name__, countdown.__doc__), ("countdown", "Calls itself."))
        self.assertRaisesRegex(TypeError, "must be a str, but it is a function", trace_range, countdown)
