"""Meeting through PyTorch's store.

A store outlives a restart of the job, and a group's name is used again, so a key may hold the id of a group that
is gone. Hence every rank but the first draws a *ticket* from a counter. Rank 0 posts its id with the last ticket
that it has seen, and a rank takes only an id that was posted after it drew.
"""

import time
from collections.abc import Callable

from torch.distributed import Store

from .. import _core

_TICKETS = "ccl/tickets"
_POSTING = "ccl/id"
_PAUSES = (0.0002, 0.1)
"""The first and the longest between two looks at the store. Waiting in the store would be deaf to Ctrl-C."""


def join(
    store: Store, rank: int, size: int, timeout: float | None, make_error: Callable[[str, str], Exception]
) -> _core.Communicator:
    if rank == 0:
        id = _core.new_id(True)
        post = _poster(store, id)
        post()
        core = _core.join(id, rank, size, timeout, make_error, post)
    elif taken := _take_id(store, timeout):
        core = _core.join(taken, rank, size, timeout, make_error)
    else:
        raise make_error("Timeout", f"waited {timeout:g}s for rank 0 to put the id in PyTorch's store")
    # After this, rank 0 no longer answers tickets, so a rank may draw one for the next group of this name.
    core.call("barrier", True, None, None, None)
    return core


def _poster(store: Store, id: str) -> Callable[[], None]:
    answered = 0

    def post() -> None:
        nonlocal answered
        if (drawn := store.add(_TICKETS, 0)) > answered:
            store.set(_POSTING, f"{drawn} {id}")
            answered = drawn

    return post


def _take_id(store: Store, timeout: float | None) -> str | None:
    ticket = store.add(_TICKETS, 1)
    started = time.monotonic()
    pause, longest = _PAUSES
    while timeout is None or time.monotonic() - started < timeout:
        if store.check([_POSTING]):
            answered, id = store.get(_POSTING).decode().split()
            if int(answered) >= ticket:
                return str(id)
        time.sleep(pause)
        pause = min(pause * 1.25, longest)
    return None
