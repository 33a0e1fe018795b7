"""One order of collectives on all ranks, although callbacks make some of them.

A future's callback may make collective calls, as PowerSGD's do. They would race with the caller's next ones, and so
come in different orders on different ranks. Hence callbacks and later collectives take *turns*: a blocking call first
runs those that wait, and an asynchronous one is deferred to a turn of its own.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from .. import _core


class _Thread(threading.local):
    is_in_callback = False
    interruption: BaseException | None = None
    """What a signal's handler has raised in a callback, where PyTorch swallows it."""


thread = _Thread()


class Turn(Protocol):
    is_over: bool

    def complete(self) -> None:
        """Takes the turn, or waits for the thread that is taking it."""


class Turns:
    """Those of one group. A callback's own calls are part of its turn."""

    def __init__(self) -> None:
        self.waiting: deque[Turn] = deque()
        self._lock = threading.Lock()

    def _first(self) -> Turn | None:
        with self._lock:
            while self.waiting and self.waiting[0].is_over:
                self.waiting.popleft()
            return self.waiting[0] if self.waiting else None

    def is_free(self) -> bool:
        return thread.is_in_callback or self._first() is None

    def take_all(self, before: Turn | None = None) -> None:
        while not thread.is_in_callback and (first := self._first()):
            if before and (first is before or before.is_over):
                return
            first.complete()


class Deferred:
    """Stands in for the request of a call that starts at its turn. So a bad argument is raised only by `wait`."""

    source = None

    def __init__(self, start: Callable[[], _core.Request | None], turns: Turns) -> None:
        self._start, self._turns = start, turns
        self._outcome: _core.Request | RuntimeError | None = None
        self._starting, self._started = threading.Lock(), threading.Event()
        self.is_over = False

    def complete(self) -> None:
        self._turns.take_all(before=self)
        with self._starting:
            if self.is_over:
                return
            try:
                self._outcome = self._start()
            except (RuntimeError, TypeError) as error:
                self._outcome = error if isinstance(error, RuntimeError) else RuntimeError(error)
            self.is_over = True
            self._started.set()

    def wait(self, timeout: float | None = None) -> bool:
        if timeout is None:
            self.complete()
        elif not self._started.wait(timeout):
            return False
        if isinstance(self._outcome, RuntimeError):
            raise self._outcome
        return self._outcome is None or self._outcome.wait(timeout)
