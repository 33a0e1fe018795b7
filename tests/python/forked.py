"""Ranks as forks of the test's process, so that PyTorch is imported only once."""

import faulthandler
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import unittest
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

DEADLINE = int(os.environ.get("TEST_DEADLINE", "120"))
IS_THOROUGH = "TEST_THOROUGH" in os.environ

CaseT = TypeVar("CaseT", bound="Case")


class Case(unittest.TestCase):
    """Its attributes are set in the ranks of an `on_ranks` test."""

    rank: int
    size: int
    folder: Path

    def join(self) -> None:
        """Runs in each rank before the test."""

    def leave(self) -> None:
        """Runs in each rank after the test."""

    def tell(self, news: str) -> None:
        """With `await_news`, orders the ranks without the library."""
        (self.folder / news).touch()

    def await_news(self, news: str) -> None:
        wait_until((self.folder / news).exists)


def wait_until(is_so: Callable[[], object]) -> None:
    """The rank's deadline ends it."""
    while not is_so():
        time.sleep(0.002)


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def on_ranks(
    size: int, killed: Collection[int] = ()
) -> Callable[[Callable[[CaseT], None]], Callable[[CaseT], None]]:
    """Runs a test in each of `size` processes. All must succeed, except that those named must `die`."""

    def decorate(test: Callable[[CaseT], None]) -> Callable[[CaseT], None]:
        @functools.wraps(test)
        def run(self: CaseT) -> None:
            with tempfile.TemporaryDirectory() as folder:
                self.size, self.folder = size, Path(folder)
                fork = multiprocessing.get_context("fork").Process
                ranks = [fork(target=_be_rank, args=(self, test, rank)) for rank in range(size)]
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)
                    for process in ranks:
                        process.start()
                expected = [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]
                _reap(ranks, expected)
                logs = [
                    f"== rank {rank}\n{(self.folder / f'{rank}.log').read_text()}" for rank in range(size)
                ]
            self.assertEqual([process.exitcode for process in ranks], expected, "\n" + "\n".join(logs))

        return run

    return decorate


def _reap(ranks: list[Any], expected: list[int]) -> None:
    """Once a rank has failed, the others get two seconds to say how that looked to them."""
    deadline = time.monotonic() + DEADLINE + 5
    while any(process.is_alive() for process in ranks) and time.monotonic() < deadline:
        if any(process.exitcode not in (None, code) for process, code in zip(ranks, expected)):
            deadline = min(deadline, time.monotonic() + 2)
        time.sleep(0.01)
    for process in ranks:
        process.terminate()
        process.join()


def _be_rank(case: CaseT, test: Callable[[CaseT], None], rank: int) -> None:
    case.rank = rank
    log = os.open(case.folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        case.join()
        test(case)
        case.leave()
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
