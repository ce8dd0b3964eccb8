"""A node's events or a watch's changes, for `for` and for `async for`."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _loop
from ._native import Handle
from .errors import StoppedError
from .values import Duration

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Stream"]

T_co = TypeVar("T_co", covariant=True)


def seconds(duration: Duration) -> float:
    """A duration's number of seconds."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


class Stream(Generic[T_co]):
    """Items in order, until the node ends or the stream is closed. `with` closes it.

    It never holds up the node. A wait that is cancelled or timed out loses no item.
    """

    def __init__(self, node: object, handle: Handle[Any], convert: Callable[[Any], T_co]) -> None:
        # Dropping the node would stop it.
        self._node = node
        self._handle = handle
        self._convert = convert

    def next(self, timeout: Duration | None = None) -> T_co | None:
        """Blocks for the next item, or gives `None` after `timeout`. 0 never blocks.

        After the last item it raises `StoppedError`.
        """
        deadline = None if timeout is None else time.monotonic() + seconds(timeout)
        while self._handle.wait_done(timeout):
            # Another reader may have been quicker.
            if (item := self._handle._take()) is not None:
                return self._convert(item)
            timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
        return None

    def close(self) -> None:
        """Ends the stream, also for a thread or a task that is waiting for it."""
        self._handle._close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        try:
            while (item := self.next()) is None:
                pass
        except StoppedError:
            raise StopIteration from None
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        try:
            while (item := self.next(0)) is None:
                await _loop.wait(self._handle)
        except StoppedError:
            raise StopAsyncIteration from None
        return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of {self._node!r}>"
