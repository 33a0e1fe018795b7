"""Collectives on CUDA tensors, which are ordered by streams as NCCL's are. The host waits for none of them."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch

from .. import _core
from .._errors import InvalidUsageError
from ._options import seconds
from ._untraced import untraced
from ._work import BaseWork

_PAUSE = 0.0005
"""Between two looks at an event. Waiting for it in CUDA would have no timeout, and be deaf to Ctrl-C."""


class Gpu:
    """One group's use of it."""

    device: torch.device | None = None
    """Known from the first call on."""
    side: torch.cuda.Stream
    """For asynchronous calls."""

    def __init__(self, core: _core.Communicator) -> None:
        self._core = core

    def enqueue(
        self, prepare: Callable[..., Any], name: str, is_blocking: bool, *arguments: Any
    ) -> torch.cuda.Event | None:
        """`prepare` is the core's `call` or `call_each`. Returns the event after a call on the side stream."""
        launch: _core.Launch = prepare(name, None, *arguments)
        if self.device is None:
            self._begin(torch.device("cuda", launch.ordinal))
        current = torch.cuda.current_stream(self.device)
        if is_blocking:
            launch.enqueue(current.cuda_stream)
            launch.deliver()
            return None
        self.side.wait_stream(current)
        launch.enqueue(self.side.cuda_stream)
        for tensor in launch.tensors:
            tensor.record_stream(self.side)
        if launch.is_staged:
            with torch.cuda.stream(self.side):
                launch.deliver()
        return self.side.record_event()

    def _begin(self, device: torch.device) -> None:
        if torch.cuda.is_current_stream_capturing():
            raise InvalidUsageError(
                "a group's first call on CUDA tensors cannot be captured: make one before"
            )
        # The priority gets calls their processors while the program's kernels run.
        self.device, self.side = device, torch.cuda.Stream(device, priority=-1)
        # Freeing a communicator waits for the kernels of all, so none may be left when the interpreter frees them.
        weakref.finalize(self, self._core.abort_if_busy)


@untraced
class GpuWork(BaseWork):
    """A call on the side stream."""

    _end: torch.cuda.Event

    def wait(self, timeout: timedelta | None = None) -> bool:
        """It makes the current stream wait. With a timeout, the host waits too."""
        if patience := seconds(timeout) or self.timeout_of_call:
            deadline = time.monotonic() + patience
            while not self._end.query():
                if time.monotonic() > deadline:
                    self._time_out(timeout, patience)
                time.sleep(_PAUSE)
        torch.cuda.current_stream(self._member.gpu.device).wait_event(self._end)
        self._member.core.check_gpu()
        return True

    def is_completed(self) -> bool:
        return bool(self._end.query())

    def _check(self) -> None:
        self._member.core.check_gpu()

    def _new_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        """It is done at once. PyTorch makes its waiters and callbacks follow the stream that completed it."""
        self._check()
        if not self._results:
            # PyTorch orders only the streams of devices that the value has tensors on.
            self.wait()
        future = torch.futures.Future(devices=[self._member.gpu.device])
        with torch.cuda.stream(self._member.gpu.side):
            future.set_result(self._results)
        return future
