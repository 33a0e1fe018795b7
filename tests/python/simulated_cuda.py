"""Makes CPU tensors pass for CUDA's, over the driver of tests/gpu/simulated, whose GPU can reach them.

Streams, events and graphs are that driver's, so the library's kernels run behind the host's back. PyTorch's own
operations still run on the host. Each first waits for the current stream, and so sees what it would on a GPU.

A tensor's attribute `gpu` says where it is. Only `empty` and `ones` with `device="cpu"` make one on the host.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_void_p
from functools import cache
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

NOT_READY, NON_BLOCKING, THREAD_LOCAL, DLPACK_CUDA = 600, 1, 1, 2


@cache
def _driver() -> tuple[ctypes.CDLL, c_void_p]:
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    return library, context


def _call(name: str, *arguments: object) -> bool:
    """Returns whether the driver was ready."""
    library, context = _driver()
    library.cuCtxPushCurrent_v2(context)
    status = getattr(library, name)(*arguments)
    library.cuCtxPopCurrent_v2(byref(c_void_p()))
    assert status in (0, NOT_READY), f"{name} failed with {status}"
    return bool(status == 0)


class Event:
    def __init__(self, stream: Stream) -> None:
        self.handle = c_void_p()
        _call("cuEventCreate", byref(self.handle), 0)
        _call("cuEventRecord", self.handle, stream.handle)

    def query(self) -> bool:
        return _call("cuEventElapsedTime", byref(c_float()), self.handle, self.handle)


class Stream:
    def __init__(self, _device: object = None, priority: int = 0) -> None:
        self.handle = c_void_p()
        _call("cuStreamCreate", byref(self.handle), NON_BLOCKING)
        self.cuda_stream = self.handle.value
        _streams.append(self)

    def record_event(self) -> Event:
        return Event(self)

    def wait_event(self, event: Event) -> None:
        _call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def wait_stream(self, other: Stream) -> None:
        self.wait_event(other.record_event())

    def synchronize(self) -> None:
        _call("cuStreamSynchronize", self.handle)


class _Thread(threading.local):
    stream: Stream | None = None
    is_capturing = False


_thread = _Thread()
_streams: list[Stream] = []
"""The first is the default one."""
_kept: list[object] = []
"""The host's allocator knows nothing of streams, so no memory is freed."""
recorded: list[tuple[torch.Tensor, Stream]] = []
"""The calls of `record_stream`."""


def current_stream(_device: object = None) -> Stream:
    return _thread.stream or _streams[0]


@contextmanager
def stream(chosen: Stream) -> Iterator[None]:
    former, _thread.stream = _thread.stream, chosen
    try:
        yield
    finally:
        _thread.stream = former


def synchronize() -> None:
    for it in _streams:
        it.synchronize()


class Graph:
    def __init__(self) -> None:
        self.handle = c_void_p()

    def replay(self) -> None:
        _call("cuGraphLaunch", self.handle, current_stream().handle)


@contextmanager
def graph(into: Graph, capture_error_mode: str = "global") -> Iterator[None]:
    synchronize()
    origin, captured = Stream(), c_void_p()
    _call("cuStreamBeginCapture_v2", origin.handle, THREAD_LOCAL)
    _thread.is_capturing = True
    try:
        with stream(origin):
            yield
    finally:
        _thread.is_capturing = False
        _call("cuStreamEndCapture", origin.handle, byref(captured))
    _call("cuGraphInstantiateWithFlags", byref(into.handle), captured, ctypes.c_ulonglong(0))


def _new_future(future: Any, devices: list[torch.device] | None = None) -> None:
    torch._C.Future.__init__(future, [])
    future.has_devices = bool(devices)


def _set_result(future: Any, result: object) -> None:
    """One with devices is done only once the stream that completes it has come that far."""
    if future.has_devices:
        current_stream().synchronize()
    torch._C.Future.set_result(future, result)


class _InStreamOrder(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(it not in (torch.Tensor, torch.nn.Parameter, FakeTensor) for it in types):
            return NotImplemented
        current_stream().synchronize()
        result = operation(*args, **kwargs or {})
        if type(result) is torch.Tensor:
            _kept.append(result.untyped_storage())
        return result


def _on_host_if_asked(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def made(*arguments: Any, **named: Any) -> torch.Tensor:
        tensor = make(*arguments, **named)
        if named.get("device") == "cpu":
            tensor.gpu = None
        return tensor

    return made


def _describe_as_on_gpu() -> None:
    """The core asks the sixth pointer of DLPack's table. In its answer, the device follows the address."""
    pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
    pointer_in.restype = c_void_p
    table = pointer_in(ctypes.py_object(torch.Tensor.__dlpack_c_exchange_api__), b"dlpack_exchange_api")
    entry, signature = c_void_p.from_address(table + 40), ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p)
    truthfully = signature(entry.value or 0)

    def describe(tensor: torch.Tensor, description: int) -> int:
        truthfully(tensor, description)
        if tensor.is_cuda:
            (c_int * 2).from_address(description + 8)[:] = [DLPACK_CUDA, tensor.gpu]
        return 0

    _kept.append(callback := signature(describe))
    entry.value = ctypes.cast(callback, c_void_p).value


def install() -> None:
    """For the rest of the process's life."""
    os.environ.update(SIMULATED_CUDA_PAGEABLE="1", SIMULATED_CUDA_PROCESSORS="2")
    Stream()
    vars(torch.cuda).update(
        Stream=Stream,
        current_stream=current_stream,
        stream=stream,
        synchronize=synchronize,
        CUDAGraph=Graph,
        graph=graph,
        is_current_stream_capturing=lambda: _thread.is_capturing,
        get_device_capability=lambda _device: (9, 0),
        _sleep=lambda _cycles: None,
    )
    torch.futures.Future.__init__, torch.futures.Future.set_result = _new_future, _set_result
    torch.empty, torch.ones = _on_host_if_asked(torch.empty), _on_host_if_asked(torch.ones)
    torch.Tensor.gpu = 0
    torch.Tensor.is_cuda = property(lambda tensor: tensor.gpu is not None)
    _describe_as_on_gpu()
    torch.Tensor.record_stream = lambda tensor, stream: recorded.append((tensor, stream))
    # This one reads memory with no operation.
    torch.Tensor.tolist = lambda tensor: torch._C.TensorBase.tolist(tensor.clone())
    _InStreamOrder().__enter__()
