"""Futures, which must complete although nobody waits.

Completing one runs Python, which the library's own threads never do. So whoever waits for a future completes it,
and otherwise a Python thread does.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

import torch

from .. import _core
from ._turns import Deferred, Turns, thread
from ._untraced import untraced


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
    is_over = False
    """Whether it is done, and its callbacks have run."""
    _has_turn = False

    def __init__(self, result: Callable[[], object], turns: Turns | None) -> None:
        super().__init__()
        self._result, self._turns = result, turns
        self._completing = threading.RLock()

    def complete(self) -> None:
        """Waits for the call. On return it is over, unless this is one of its own callbacks."""
        try:
            value = self._result()
        except RuntimeError as error:
            value = _Failure(error)
        if self._turns is not None and self._has_turn:
            self._turns.take_all(before=self)
        with self._completing:
            if self.done():
                return
            if isinstance(value, _Failure):
                self._set_unwrap_func(_Failure.throw)
            was_in_callback, thread.is_in_callback = thread.is_in_callback, True
            try:
                self.set_result(value)
            finally:
                thread.is_in_callback, self.is_over = was_in_callback, self.done()
        _raise_interruption()

    def wait(self) -> Any:
        if not self.is_over:
            self.complete()
        return super().wait()

    def then(self, callback: Callable[[Any], Any]) -> Future:
        """PyTorch's own future for the callback's value would be deaf to Ctrl-C, so it is wrapped."""
        deaf = self._attach(super().then, callback)

        def result() -> object:
            self.complete()
            return deaf.wait()

        chained = Future(result, self._turns)
        deaf.add_done_callback(lambda _: chained.complete())
        return chained

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._attach(super().add_done_callback, callback)

    def _attach(self, attach: Callable[[Any], Any], callback: Callable[[Any], Any]) -> Any:
        # The lock keeps a callback from running ahead of those that another thread is running.
        with self._completing:
            if self._turns is not None and not self.done():
                self._turns.waiting.append(self)
                self._has_turn = True
            attached = attach(partial(_keeping_interruption, callback))
        _raise_interruption()
        return attached


def _keeping_interruption(callback: Callable[[Any], Any], future: Any) -> Any:
    try:
        return callback(future)
    except (KeyboardInterrupt, SystemExit) as interruption:
        if threading.current_thread() is threading.main_thread():
            thread.interruption = interruption
        raise


def _raise_interruption() -> None:
    if thread.interruption and not thread.is_in_callback:
        interruption, thread.interruption = thread.interruption, None
        raise interruption


class Futures:
    """Those of one group."""

    def __init__(self, core: _core.Communicator, turns: Turns) -> None:
        self._core, self._turns = core, turns
        self._queue: SimpleQueue[Callable[[], None] | None] | None = None

    def of(self, result: Callable[[], list[torch.Tensor]], has_ended: bool, collective: str) -> Future:
        is_message = collective in ("send", "recv")
        future = Future(result, None if is_message else self._turns)
        if has_ended or thread.is_in_callback and not is_message:
            future.complete()
        elif is_message:
            # Messages end in any order, so each has a thread.
            self._start(future, future.complete, lambda: None)
        else:
            self._enqueue(future.complete)
        if collective == "allreduce" and not has_ended and torch._C._current_graph_task_id() >= 0:
            # DDP will wait in C++ at the end of this backward pass, where Ctrl-C is not heard. This comes first.
            torch.autograd.Variable._execution_engine.queue_callback(future.wait)
        return future

    def defer(self, start: Callable[[], _core.Request | None]) -> Deferred:
        deferred = Deferred(start, self._turns)
        self._turns.waiting.append(deferred)
        self._enqueue(deferred.complete)
        return deferred

    def _enqueue(self, task: Callable[[], None]) -> None:
        if self._queue is None:
            queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
            self._queue = queue
            self._start(self, lambda: _run_all(queue), lambda: queue.put(None))
        self._queue.put(task)

    def _start(self, owner: object, work: Callable[[], None], dismiss: Callable[[], None]) -> None:
        """Starts a thread that ends with its owner, or else before the interpreter does."""
        worker = threading.Thread(target=work, name="ccl-futures", daemon=True)
        weakref.finalize(owner, _stop, worker, dismiss, self._core, os.getpid())
        worker.start()


def _run_all(queue: SimpleQueue[Callable[[], None] | None]) -> None:
    while task := queue.get():
        task()
        del task


def _stop(
    worker: threading.Thread, dismiss: Callable[[], None], core: _core.Communicator, process: int
) -> None:
    dismiss()
    is_exiting = not threading.main_thread().is_alive() and os.getpid() == process
    # The thread may yet start a call.
    while is_exiting and worker.is_alive() and worker is not threading.current_thread():
        core.abort_if_busy()
        worker.join(0.01)
