"""What an application implements to replicate its own commands."""

from __future__ import annotations

import abc
import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, TypeAlias, TypeVar

from ._native import Command, Position
from .errors import Refusal
from .values import Data

if TYPE_CHECKING:
    from ._outputs import Outputs
    from .node import BaseNode

__all__ = ["Machine", "Snapshot", "StateMachine"]

Output_co = TypeVar("Output_co", covariant=True)

Snapshot: TypeAlias = Data | Callable[[BinaryIO], object]
"""A state in bytes, or a function that writes it to a file."""


class Machine(Generic[Output_co]):
    """What a node can host: a `StateMachine`, or `kv.Store`."""

    __slots__ = ()


class StateMachine(Machine[Output_co], abc.ABC):
    """The state that a cluster replicates. The type parameter is what `apply` gives.

    Give a node the machine in its empty state, the same on every node and at every start. The node
    restores its latest snapshot and replays the commands after it, on a thread of its own. An
    exception from any method but `snapshot`, `digest` and `query` stops that node with
    `StateMachineError`, and leaves the host running.

    To let clients read, also define `query(self, query: bytes)`. It runs between commands, on any
    thread, and must change nothing. What it or `apply` returns reaches a client in any language if
    it is bytes, and a client in Python if it is made of basic and standard types.
    """

    __slots__ = ()

    def apply(self, command: Command, /) -> Output_co:
        """Applies a committed command, and gives what its proposer gets.

        The new state must depend only on the old one and on `command`, so read no clock and no
        random number here. To turn a command down, raise a `Refusal`.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def snapshot(self) -> Snapshot:
        """Captures the state. Commands wait while this runs.

        For a large state, return a function over a cheap copy of it. That is called on another
        thread with a file to write, while commands go on being applied.
        """

    @abc.abstractmethod
    def restore(self, file: BinaryIO, /) -> None:
        """Replaces the whole state with a snapshot's, which may come from another node."""

    def digest(self) -> Snapshot | None:
        """Gives the state in a form by which members compare it, or `None` to leave it unchecked.

        It returns what `snapshot` may, and the node hashes that. Equal states must give equal bytes
        in every process and after a `restore`, or a sound member is fenced. So sort what has no
        order. If snapshots are already like that, return `self.snapshot()`.
        """
        return None

    def apply_batch(self, commands: Sequence[Command], /) -> Iterable[Output_co | Refusal]:
        """Applies whatever commands were waiting, and yields one output or `Refusal` for each.

        Override it to spend one transaction on many commands. No proposer or reader sees any of
        them until it has ended. Each node divides the log into batches in its own way.
        """
        for command in commands:
            try:
                yield self.apply(command)
            except Refusal as refusal:
                yield refusal

    def durable_position(self) -> Position | None:
        """The last command that the machine has in its own storage, if it keeps any.

        It is asked once, at the start, and only later commands are then applied. Store each
        command's `position` atomically with its effect, and put it in snapshots too.
        """
        return None

    def _check(self) -> None:
        """Refuses to be hosted if a node would only fail later."""
        kind = type(self)
        if kind.apply is StateMachine.apply and kind.apply_batch is StateMachine.apply_batch:
            raise TypeError(f"{kind.__name__} needs an `apply` method, or `apply_batch`")

    def _log_to(self, logger: logging.Logger) -> None:
        """Learns of its node's logger, before the node starts."""

    def _announced_interface(self) -> str | None:
        """The signatures of its replicated methods, if it is of the kind that has them."""
        return None

    def _raftwright_steps(self) -> Callable[[list[Command]], Iterator[object]] | None:
        """A quicker way than a call of `apply` for each command. It may be left after any."""
        return None

    def _raftwright_capture(self) -> Snapshot:
        """The snapshot that its node takes."""
        return self.snapshot()

    def _digest_parts(self) -> Sequence[tuple[str, int, int]] | None:
        """The digest of a machine that has no `digest` of its own."""
        return None

    def _outputs(self) -> Outputs | None:
        """How its outputs become bytes, if it has a codec for that."""
        return None

    def _query_method(self) -> Callable[[bytes], object] | None:
        """What answers queries, if anything does."""
        method = self._own_method("query", b"")
        return None if inspect.iscoroutinefunction(method) else method

    def _own_method(self, name: str, *arguments: object) -> Callable[..., Any] | None:
        """An optional method, unless the application uses its name for something else."""
        function = inspect.getattr_static(type(self), name, None)
        if not inspect.isfunction(function) or function is vars(StateMachine).get(name):
            return None
        try:
            inspect.signature(function).bind(self, *arguments)
        except TypeError:
            return None
        return MethodType(function, self)

    def _attach(self, node: BaseNode[Any]) -> None:
        """Learns of the node that has started with it."""
