"""A whole cluster in one process, for tests.

Its nodes are real: they sync to a temporary directory and talk over loopback TCP.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._calls import AsyncResource, BlockingResource, Resource, request
from .admin import Admin, AsyncAdmin
from .config import Config, Keys
from .errors import Error, InvalidConfigError, MisuseError, NoLeaderError
from .machine import Machine
from .node import AsyncNode, BaseNode, Node
from .values import State

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["AsyncCluster", "Cluster"]

M = TypeVar("M", bound=Machine[Any])
N = TypeVar("N", bound=BaseNode[Any])

# Long enough for a machine that runs many tests at once.
_PATIENCE = 60.0


@dataclass
class _Place(Generic[M, N]):
    address: str
    node: N | None = None
    machine: M | None = None


def _clean_up(process: int, directory: Path, holders: list[socket.socket]) -> None:
    for holder in holders:
        holder.close()
    # A forked child that exits must leave its parent's data alone.
    if process == os.getpid():
        shutil.rmtree(directory, ignore_errors=True)


class BaseCluster(Resource, Generic[M, N]):
    """What `Cluster` and `AsyncCluster` have in common."""

    def __init__(self, machine: Callable[[], M], size: int = 3, **keys: Unpack[Keys]) -> None:
        """Starts `size` nodes with these config keys, and waits until all are ready.

        `machine`, which is usually a class, makes an empty state machine for each start.
        """
        if size < 1:
            raise InvalidConfigError("a cluster needs at least one node")
        self._machine, self._founders, self._keys = machine, size, keys
        self._places: list[_Place[M, N]] = []
        self._holders: list[socket.socket] = []
        self._made()

    async def _start_node(self, machine: M, config: Config) -> N:
        raise NotImplementedError

    async def _open(self) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="raftwright-"))
        parts = os.getpid(), self._directory, self._holders
        self._clean_up = weakref.finalize(self, _clean_up, *parts)
        try:
            self._places = [self._new_place() for _ in range(self._founders)]
            for number in range(self._founders):
                await self._restart(number)
            await self._ready()
        except BaseException:
            await self._leave(is_raising=True)
            raise

    def _new_place(self) -> _Place[M, N]:
        """With a port that nobody else will be given, even while its node is stopped."""
        holder = socket.socket()
        self._holders.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        place: _Place[M, N] = _Place(f"127.0.0.1:{holder.getsockname()[1]}")
        # Only Linux lets a listener share its port with a socket that is merely bound.
        if sys.platform != "linux":
            holder.close()
        return place

    async def _leave(self, *, is_raising: bool) -> None:
        # Together, so that none waits for a quorum that the others have taken away.
        for node in self:
            node._begin_stop()
        for number in range(len(self)):
            with contextlib.suppress(Error):
                await self._stop(number)
        self._clean_up()

    async def _ready(self) -> None:
        for node in self:
            await node._result(node._running.ready(_PATIENCE))

    async def _stop(self, number: int) -> None:
        node, self._places[number].node = self._places[number].node, None
        if node:
            await node._stop()

    async def _restart(self, number: int) -> N:
        with contextlib.suppress(Error):
            await self._stop(number)
        place = self._places[number]
        place.machine = self._machine()
        place.node = await self._start_node(place.machine, self.config(number))
        return place.node

    def __len__(self) -> int:
        """How many nodes there are, running or not."""
        return len(self._places)

    def __getitem__(self, number: int) -> N:
        node = self._places[number].node
        if node is None:
            raise MisuseError(f"node {number} is stopped; restart it first")
        return node

    def __iter__(self) -> Iterator[N]:
        """The nodes that are not stopped."""
        return (place.node for place in self._places if place.node)

    def machine(self, number: int) -> M:
        """The state machine of a node's latest start."""
        machine = self._places[number].machine
        assert machine is not None
        return machine

    def address(self, number: int) -> str:
        """A node's address, which it keeps across restarts."""
        return self._places[number].address

    def data_dir(self, number: int) -> Path:
        """A node's data directory."""
        return self._directory / f"n{range(len(self))[number] + 1}"

    def config(self, number: int) -> Config:
        """A node's config."""
        seeds = [self.address(founder) for founder in range(self._founders)]
        data_dir, listen = self.data_dir(number), self.address(number)
        own = Config(data_dir=data_dir, listen=listen, name=data_dir.name)
        return own.replace(seeds=seeds, expect=self._founders).replace(**self._keys)

    @request
    async def ready(self) -> None:
        """Waits until every node that is not stopped is ready."""
        await self._ready()

    @request
    async def leader(self) -> int:
        """Waits until a running node leads, and gives its number."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            statuses = {n: it.node.status() for n, it in enumerate(self._places) if it.node}
            # A deposed leader may not know it yet, but another node then has a later term.
            term = max((status.term for status in statuses.values()), default=0)
            for number, status in statuses.items():
                if (status.leader, status.state, status.term) == (status.name, State.READY, term):
                    return number
            if not statuses or time.monotonic() > deadline:
                why = "".join(f"; {it.name}: {it.reason or it.state}" for it in statuses.values())
                raise NoLeaderError(f"none of the {len(statuses)} running nodes leads{why}")
            await self._sleep(0.01)

    @request
    async def add(self) -> int:
        """Starts one more node, waits until it is ready, and gives its number.

        It joins as a learner, and autopilot decides whether it votes.
        """
        number = len(self)
        self._places.append(self._new_place())
        node = await self._restart(number)
        await node._result(node._running.ready(_PATIENCE))
        return number

    @request
    async def stop(self, number: int) -> None:
        """Stops a node if it runs, and raises its failure if it had one. It stays a member."""
        await self._stop(number)

    @request
    async def restart(self, number: int) -> None:
        """Starts a node again on a new state machine. It does not wait for it to be ready."""
        await self._restart(number)

    @request
    async def close(self) -> None:
        """Stops every node, and deletes their data."""
        await self._leave(is_raising=False)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {[place.node for place in self._places]}>"


class Cluster(BaseCluster[M, Node[M]], BlockingResource):
    """Nodes that are numbered from 0 and named from `n1`. `with` closes it."""

    async def _start_node(self, machine: M, config: Config) -> Node[M]:
        return Node(machine, config)

    def admin(self, number: int) -> Admin:
        """An admin client of a node, with that node's credentials."""
        return Admin(self.address(number), self.config(number), timeout=_PATIENCE)


class AsyncCluster(BaseCluster[M, AsyncNode[M]], AsyncResource):
    """As `Cluster`, for asyncio. `await` or `async with` starts it."""

    async def _start_node(self, machine: M, config: Config) -> AsyncNode[M]:
        return await AsyncNode(machine, config)

    def admin(self, number: int) -> AsyncAdmin:
        """As `Cluster.admin`. Await it, or use `async with`."""
        return AsyncAdmin(self.address(number), self.config(number), timeout=_PATIENCE)
