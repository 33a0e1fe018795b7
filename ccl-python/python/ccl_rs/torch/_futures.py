"""Futures, which must complete although nobody waits.

Completing one runs Python, which the library's own threads never do. So whoever waits for a future completes it,
and otherwise a Python thread does.

A callback may make collective calls, as PowerSGD's do. They would race with the caller's next ones, and so come
in different orders on different ranks. Hence a group's next collective first waits for the callbacks.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NoReturn

import torch

from .. import _core
from ._untraced import untraced


class _Thread(threading.local):
    is_in_callback = False


_thread = _Thread()


class _Failure:
    """A failed future's value, since Python cannot fail a future for C++.

    C++ pickles the value to find its tensors, or prints it to say that it is none. Both raise the error.
    """

    def __init__(self, error: Exception) -> None:
        self._error = error

    def throw(self) -> NoReturn:
        raise self._error

    __reduce__ = __str__ = throw


@untraced
class Future(torch.futures.Future):
    def __init__(self, result: Callable[[], object], with_callbacks: deque[Future] | None) -> None:
        super().__init__()
        self._result, self._with_callbacks = result, with_callbacks
        self._completing = threading.RLock()

    def complete(self) -> None:
        """Waits for the call. On return the future is done, and its callbacks have run."""
        try:
            value = self._result()
        except RuntimeError as error:
            value = _Failure(error)
        with self._completing:
            if self.done():
                return
            if isinstance(value, _Failure):
                self._set_unwrap_func(_Failure.throw)
            was_in_callback, _thread.is_in_callback = _thread.is_in_callback, True
            try:
                self.set_result(value)
            finally:
                _thread.is_in_callback = was_in_callback

    def wait(self) -> Any:
        if not self.done():
            self.complete()
        return super().wait()

    def then(self, callback: Callable[[Any], Any]) -> Future:
        """PyTorch's own future for the callback's value would be deaf to Ctrl-C, so it is wrapped."""
        self._expect_callback()
        deaf = super().then(callback)

        def result() -> object:
            self.complete()
            return deaf.wait()

        chained = Future(result, self._with_callbacks)
        deaf.add_done_callback(lambda _: chained.complete())
        return chained

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._expect_callback()
        super().add_done_callback(callback)

    def _expect_callback(self) -> None:
        if self._with_callbacks is not None and not self.done():
            self._with_callbacks.append(self)


class Futures:
    """Those of one group."""

    def __init__(self, core: _core.Communicator) -> None:
        self._core = core
        self._queue: SimpleQueue[Future | None] | None = None
        self.with_callbacks: deque[Future] = deque()

    def of(self, result: Callable[[], list[torch.Tensor]], has_ended: bool, collective: str) -> Future:
        is_message = collective in ("send", "recv")
        future = Future(result, None if is_message else self.with_callbacks)
        if has_ended or _thread.is_in_callback and not is_message:
            future.complete()
        elif is_message:
            # Messages end in any order, so each has a thread.
            self._start(future, future.complete, lambda: None)
        else:
            self._enqueue(future)
        if collective == "allreduce" and not has_ended and torch._C._current_graph_task_id() >= 0:
            # DDP will wait in C++ at the end of this backward pass, where Ctrl-C is not heard. This comes first.
            torch.autograd.Variable._execution_engine.queue_callback(future.wait)
        return future

    def run_callbacks(self) -> None:
        while self.with_callbacks and not _thread.is_in_callback:
            try:
                future = self.with_callbacks.popleft()
            except IndexError:
                return
            future.complete()

    def _enqueue(self, future: Future) -> None:
        if self._queue is None:
            queue: SimpleQueue[Future | None] = SimpleQueue()
            self._queue = queue
            self._start(self, lambda: _complete_all(queue), lambda: queue.put(None))
        self._queue.put(future)

    def _start(self, owner: object, work: Callable[[], None], dismiss: Callable[[], None]) -> None:
        """Starts a thread that ends with its owner, or else before the interpreter does."""
        thread = threading.Thread(target=work, name="ccl-futures", daemon=True)
        weakref.finalize(owner, _stop, thread, dismiss, self._core, os.getpid())
        thread.start()


def _complete_all(queue: SimpleQueue[Future | None]) -> None:
    while future := queue.get():
        future.complete()
        del future


def _stop(
    thread: threading.Thread, dismiss: Callable[[], None], core: _core.Communicator, process: int
) -> None:
    dismiss()
    is_exiting = not threading.main_thread().is_alive()
    if (
        is_exiting
        and os.getpid() == process
        and thread.is_alive()
        and thread is not threading.current_thread()
    ):
        core.abort_if_busy()
        thread.join()
