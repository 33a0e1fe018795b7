from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final, overload

__all__ = [
    "VERSION",
    "Communicator",
    "Launch",
    "Range",
    "Request",
    "SharedMemory",
    "join",
    "join_launched",
    "new_id",
    "shorter_timeout",
]

_MakeError: TypeAlias = Callable[[str, str], Exception]

VERSION: str

@final
class Request:
    @property
    def source(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> bool: ...

@final
class Launch:
    @property
    def tensors(self) -> list[Any]: ...
    @property
    def is_staged(self) -> bool: ...
    @property
    def ordinal(self) -> int: ...
    def enqueue(self, stream: int) -> None: ...
    def deliver(self) -> None: ...

@final
class Communicator:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def former_ranks(self) -> list[int]: ...
    @overload
    def call(
        self,
        collective: str,
        wait: bool,
        send: object,
        recv: object,
        op: str | float | None,
        root: int | None = None,
        tag: int = 0,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
    ) -> Request | None: ...
    @overload
    def call(
        self,
        collective: str,
        wait: None,
        send: object,
        recv: object,
        op: str | float | None,
        root: int | None = None,
        tag: int = 0,
        send_counts: Sequence[int] | None = None,
        recv_counts: Sequence[int] | None = None,
    ) -> Launch: ...
    @overload
    def call_each(
        self,
        collective: str,
        wait: bool,
        sends: Sequence[object],
        recvs: Sequence[object],
        op: str | float | None,
    ) -> Request | None: ...
    @overload
    def call_each(
        self,
        collective: str,
        wait: None,
        sends: Sequence[object],
        recvs: Sequence[object],
        op: str | float | None,
    ) -> Launch: ...
    def split(self, color: int | None, key: int) -> Communicator | None: ...
    def shrink(self, excluded: Sequence[int], make_error: _MakeError) -> Communicator: ...
    def set_timeout(self, seconds: float | None) -> None: ...
    def check(self) -> None: ...
    def check_gpu(self) -> None: ...
    def finish_gpu(self) -> None: ...
    def abort(self) -> None: ...
    def abort_if_busy(self) -> None: ...
    def close(self) -> None: ...

@final
class SharedMemory:
    def __new__(cls, bytes: int) -> SharedMemory: ...
    @property
    def address(self) -> int: ...

@final
class Range:
    def __new__(cls, name: str) -> Range: ...
    def end(self) -> None: ...

def shorter_timeout(timeout: float | None) -> float | None: ...
def new_id(hosted: bool) -> str: ...
def join(
    id: str,
    rank: int,
    size: int,
    timeout: float | None,
    make_error: _MakeError,
    poll: Callable[[], object] | None = None,
) -> Communicator: ...
def join_launched(timeout: float | None, make_error: _MakeError) -> Communicator: ...
