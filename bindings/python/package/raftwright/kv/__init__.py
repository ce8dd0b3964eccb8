"""A ready state machine: an ordered map with revisions, times to live, watches and locks.

Start a node with `Store()`, and call `node.kv` on any node. Keys and values are bytes; text is
taken as UTF-8, and comes back as bytes.
"""

from .._native import MAX_KEY_BYTES, MAX_VALUE_BYTES
from ._client import AsyncClient, Client
from ._store import Store
from ._values import (
    Deleted,
    Entry,
    Event,
    Expired,
    Found,
    Holder,
    Lagged,
    Lock,
    Outcome,
    Page,
    Present,
    Put,
    Synced,
    Written,
)
from ._write import Write

__all__ = [
    "MAX_KEY_BYTES",
    "MAX_VALUE_BYTES",
    "AsyncClient",
    "Client",
    "Deleted",
    "Entry",
    "Event",
    "Expired",
    "Found",
    "Holder",
    "Lagged",
    "Lock",
    "Outcome",
    "Page",
    "Present",
    "Put",
    "Store",
    "Synced",
    "Write",
    "Written",
]
