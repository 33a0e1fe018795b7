"""What a call returns."""

from . import _core


class Request:
    """A call that may not have ended. Dropping it neither waits nor calls it off."""

    __slots__ = ("_request",)

    def __init__(self, request: _core.Request | None) -> None:
        self._request = request

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether the call has ended within `timeout` seconds, and raises if it has failed."""
        return self._request is None or self._request.wait(timeout)

    def test(self) -> bool:
        """`wait` with no time to wait."""
        return self.wait(0)

    @property
    def source(self) -> int | None:
        """The sender of a receive from any rank, once it has ended."""
        return self._request.source if self._request else None


ENDED = Request(None)
