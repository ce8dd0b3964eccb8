"""The calls on a node that hosts the store."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, cast

from .._calls import Async, Blocking, Waits, request, run
from .._native import Handle, Kv
from ..errors import Error, LockHeldError, LockLostError
from ..stream import Stream
from ..values import Data, Duration
from ._values import Event, Found, Holder, Lock, Page, Written
from ._write import Write, parts_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from ..node import BaseNode


class BaseClient(Waits):
    """What `Client` and `AsyncClient` have in common.

    Reads are linearizable. A condition that does not hold is an answer, and no error.
    """

    _freshness: tuple[bool, Duration | None] = (False, None)
    _timeout: Duration | None = None

    def __init__(self, node: BaseNode[Any]) -> None:
        self._node = node

    @property
    def _kv(self) -> Kv:
        return Kv(self._node._running, self._freshness, self._timeout)

    def using(
        self,
        *,
        stale: bool | None = None,
        max_age: Duration | None = None,
        timeout: Duration | None = None,
    ) -> Self:
        """The same calls, with the options of `Node.read`."""
        client = copy.copy(self)
        if stale is not None or max_age is not None:
            client._freshness = (bool(stale), max_age)
        if timeout is not None:
            client._timeout = timeout
        return client

    @request
    async def get(self, key: Data) -> bytes | None:
        """A key's value."""
        return await self._result(self._kv.get(key))

    @request
    async def find(self, key: Data) -> Found:
        """A key's value with its revisions and time to live, and the age of the read."""
        return await self._result(self._kv.find(key))

    @request
    async def scan(
        self, prefix: Data = b"", *, after: Data | None = None, limit: int = 1000
    ) -> Page:
        """A page of the keys with a prefix. Each page is its own read."""
        return await self._result(self._kv.scan(prefix, after, limit))

    def submit(self, write: Write) -> Handle[Written]:
        """Sends a write, and returns at once, so that many can be in flight."""
        if not isinstance(write, Write):
            raise TypeError(f"expected a Write, such as Write.put(...), not {type(write).__name__}")
        return self._kv.write(write._write)

    async def _write(self, write: Write) -> Written:
        return await self._result(self.submit(write))

    @request
    async def write(self, write: Write) -> Written:
        """Any write, with conditions."""
        return await self._write(write)

    @request
    async def put(self, key: Data, value: Data, *, ttl: Duration | None = None) -> int:
        """Sets a key, and gives its new revision."""
        return (await self._write(Write.put(key, value, ttl=ttl))).revision

    @request
    async def create(self, key: Data, value: Data, *, ttl: Duration | None = None) -> bool:
        """Sets a key only if it does not exist, and tells whether it did so."""
        return bool(await self._write(Write.put(key, value, ttl=ttl, if_absent=True)))

    @request
    async def compare_and_set(
        self, key: Data, previous: Data | None, value: Data, *, ttl: Duration | None = None
    ) -> bool:
        """Sets a key only if `get` would give `previous`, and tells whether it did so."""
        if previous is None:
            return bool(await self._write(Write.put(key, value, ttl=ttl, if_absent=True)))
        return bool(await self._write(Write.put(key, value, ttl=ttl, if_value=previous)))

    @request
    async def append(self, key: Data, value: Data) -> int:
        """Adds to the end of a key's value, and gives the value's new length."""
        return (await self._write(Write.append(key, value))).length

    @request
    async def touch(self, key: Data, ttl: Duration | None) -> bool:
        """Replaces a key's time to live, and tells whether the key exists."""
        return bool(await self._write(Write.touch(key, ttl=ttl)))

    @request
    async def delete(self, key: Data) -> bool:
        """Removes a key, and tells whether it existed."""
        return (await self._write(Write.delete(key))).deleted > 0

    @request
    async def delete_prefix(self, prefix: Data) -> int:
        """Removes the keys that start with `prefix`, and gives their number."""
        return (await self._write(Write.delete_prefix(prefix))).deleted

    @request
    async def watch(self, prefix: Data = b"") -> Stream[Event]:
        """The keys that start with `prefix`, and then their changes, with none left out between."""
        changes = await self._result(self._kv.watch(prefix))
        return Stream(self._node, changes, lambda event: cast(Event, event))

    @request
    async def acquire(
        self, name: Data, ttl: Duration, *, owner: Data = b"", wait: Duration = 0
    ) -> Lock | None:
        """Takes a lock for `ttl`, or gives `None` if another still holds it after `wait`."""
        return await self._result(self._kv.acquire(name, ttl, owner, wait))

    @request
    async def renew(self, lock: Lock, ttl: Duration) -> bool:
        """Makes a lock expire `ttl` from now. False if it has expired or been released."""
        return await self._result(self._kv.renew(parts_of(lock), ttl))

    @request
    async def release(self, lock: Lock) -> bool:
        """Frees a lock. False if it has expired or been released."""
        return await self._result(self._kv.release(parts_of(lock)))

    @request
    async def holder(self, name: Data) -> Holder | None:
        """Who holds the lock of this name, if anyone does."""
        return await self._result(self._kv.holder(name))

    async def _take(self, name: Data, ttl: Duration, owner: Data, wait: Duration) -> Lock:
        lock = await self._result(self._kv.acquire(name, ttl, owner, wait))
        if lock is None:
            raise LockHeldError(f"another holds the lock {name!r}; see `holder`, or wait longer")
        return lock

    async def _give_back(self, lock: Lock) -> None:
        if not await self._result(self._kv.release(parts_of(lock))):
            raise LockLostError(
                f"the lock {lock.name!r} was lost before its block ended, so another may have held "
                "it meanwhile; `renew` it in time, or give it a longer ttl"
            )

    def __repr__(self) -> str:
        return f"<kv.{type(self).__name__} of {self._node!r}>"


class Client(BaseClient, Blocking):
    """The store's calls, from `Node.kv`. They work on any node, leader or not."""

    @contextlib.contextmanager
    def lock(
        self, name: Data, ttl: Duration, *, owner: Data = b"", wait: Duration = math.inf
    ) -> Iterator[Lock]:
        """Holds a lock for a `with` block, but for no longer than `ttl` unless it is renewed.

        It raises `LockHeldError` after `wait`, and `LockLostError` if the block outlasted the lock.
        """
        lock = run(self._take(name, ttl, owner, wait))
        try:
            yield lock
        except BaseException:
            with contextlib.suppress(Error):
                run(self._give_back(lock))
            raise
        run(self._give_back(lock))


class AsyncClient(BaseClient, Async):
    """As `Client`, from `AsyncNode.kv`."""

    @contextlib.asynccontextmanager
    async def lock(
        self, name: Data, ttl: Duration, *, owner: Data = b"", wait: Duration = math.inf
    ) -> AsyncIterator[Lock]:
        """As `Client.lock`, for `async with`."""
        lock = await self._take(name, ttl, owner, wait)
        try:
            yield lock
        except BaseException:
            with contextlib.suppress(Error):
                await self._give_back(lock)
            raise
        await self._give_back(lock)
