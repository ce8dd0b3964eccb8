"""The store as a state machine, and as a read sees it."""

from __future__ import annotations

from .._native import View
from ..errors import MisuseError
from ..machine import Machine
from ..values import Data
from ._values import Entry, Written


class Store(Machine[Written]):
    """The key-value state machine. It is native, so applying a command takes no GIL.

    The data is the node's. The methods here are for the store that `node.read` passes to its
    function, which shows every key as of one instant and may be kept.
    """

    _view: View | None = None

    @classmethod
    def _of(cls, view: View) -> Store:
        store = cls()
        store._view = view
        return store

    @property
    def _data(self) -> View:
        if self._view is None:
            raise MisuseError("the data is the node's; call `node.kv`, or `node.read(function)`")
        return self._view

    def get(self, key: Data) -> bytes | None:
        """A key's value."""
        return self._data.get(key)

    def entry(self, key: Data) -> Entry | None:
        """A key with its value, revisions and time to live."""
        return self._data.entry(key)

    def items(self, prefix: Data = b"") -> list[tuple[bytes, bytes]]:
        """The keys that start with `prefix`, in order, with their values."""
        return self._data.items(prefix)

    def count(self) -> int:
        """How many keys there are, with any that have just expired and are yet to be removed."""
        return self._data.count()

    @property
    def revision(self) -> int:
        """The revision of the latest change to any key."""
        return self._data.revision()

    def __repr__(self) -> str:
        if self._view is None:
            return "Store()"
        return f"<Store of {self.count()} keys at revision {self.revision}>"
