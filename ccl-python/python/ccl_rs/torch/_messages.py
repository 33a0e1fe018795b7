"""Messages of CUDA tensors, which go through copies in host memory.

Joining on the GPU would need all ranks, and its messages have neither tags nor any source.
"""

from __future__ import annotations

import threading

import torch

from .. import _core
from ._tensors import overwrite, plain


def copy_to_send(core: _core.Communicator, tensor: torch.Tensor) -> torch.Tensor:
    """It waits for the current stream."""
    tensor = plain(tensor, is_written=False).detach()
    copy = _on_host(tensor).copy_(tensor)
    # A call that has failed meanwhile may have spoilt the tensor.
    core.check_gpu()
    return copy


class Arrival:
    """Stands in for the request of a receive. Whoever first sees it end moves the message to the GPU."""

    request: _core.Request | None = None

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = plain(tensor, is_written=True)
        self.copy = _on_host(self._tensor)
        self._free = torch.cuda.current_stream(tensor.device).record_event()
        self._moving, self._has_moved = threading.Lock(), False

    @property
    def source(self) -> int | None:
        return self.request.source if self.request else None

    def wait(self, timeout: float | None = None) -> bool:
        if self.request and not self.request.wait(timeout):
            return False
        with self._moving:
            if not self._has_moved:
                self._move()
                self._has_moved = True
        return True

    def _move(self) -> None:
        """The copy has ended on return, for all streams. On one of its own, it waits for no later work."""
        stream = torch.cuda.Stream(self._tensor.device)
        stream.wait_event(self._free)
        with torch.cuda.stream(stream):
            overwrite(self._tensor, self.copy)
        stream.synchronize()


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
