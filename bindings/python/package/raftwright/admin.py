"""A client for any node's Raft address, whatever service or language embeds the node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from . import _native
from ._calls import AsyncResource, BlockingResource, request
from ._decode import decode
from ._operator import UNFENCED, Operator
from .config import Config, Credentials, resolve
from .values import (
    Duration,
    HistoryEntry,
    Membership,
    Policy,
    PublishedValue,
    Status,
    StrPath,
    Token,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Admin", "AsyncAdmin"]

T = TypeVar("T")


class BaseAdmin(Operator):
    """What `Admin` and `AsyncAdmin` have in common."""

    def __init__(
        self,
        address: str,
        config: Config | StrPath | None = None,
        *,
        timeout: Duration | None = None,
        **credentials: Unpack[Credentials],
    ) -> None:
        """Connects to `host:port`, with the secret or certificates of `config` or the keywords.

        `timeout` replaces every call's default: 5 s, or 60 s for those that need the leader.
        """
        self.address = address
        self._client = _native.Admin(address, resolve(config, credentials), timeout)
        self._made()

    @property
    def _asked(self) -> _native.Admin:
        return self._client

    async def _open(self) -> None:
        await self._result(self._client.get("connection", None))

    async def _leave(self, *, is_raising: bool) -> None:
        self.close()

    async def _get(self, kind: type[T], name: str, timeout: Duration | None) -> T:
        return decode(kind, await self._result(self._client.get(name, timeout)))

    def close(self) -> None:
        """Closes the connection. Calls that are under way go on."""
        self._client.close()

    @request
    async def status(self, *, timeout: Duration | None = None) -> Status:
        """What the node is doing and why, and its view of the cluster."""
        return await self._get(Status, "status", timeout)

    @request
    async def members(self, *, timeout: Duration | None = None) -> Membership:
        """The members and their health. Before the node has joined, it is `NoLeaderError`."""
        return await self._get(Membership, "members", timeout)

    @request
    async def history(self, *, timeout: Duration | None = None) -> list[HistoryEntry]:
        """The recent changes of membership, oldest first."""
        return await self._get(list[HistoryEntry], "history", timeout)

    @request
    async def policy(self, *, timeout: Duration | None = None) -> Policy:
        """The cluster's policy."""
        return await self._get(Policy, "policy", timeout)

    @request
    async def publish(
        self,
        values: Mapping[str, str | None],
        *,
        token: Token = UNFENCED,
        timeout: Duration | None = None,
    ) -> None:
        """As `Node.publish`. Without a token, it applies under whoever leads."""
        await self._publish(values, token, timeout)

    @request
    async def published(
        self, *, stale: bool = False, timeout: Duration | None = None
    ) -> dict[str, PublishedValue]:
        """What has been published. With `stale` it is whatever the node has, leader or not."""
        name = "stale_published" if stale else "published"
        return await self._get(dict[str, PublishedValue], name, timeout)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.address}>"


class Admin(BaseAdmin, BlockingResource):
    """An admin client whose calls block. It is no member, and reconnects when it needs to."""


class AsyncAdmin(BaseAdmin, AsyncResource):
    """As `Admin`, for asyncio. `await` or `async with` connects it."""
