"""What the native module calls in place of the user's state machine."""

import inspect
import io
import logging
import traceback
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from . import _programs
from ._native import Lent, Position
from ._outputs import PLAIN
from .errors import Error, MisuseError, Refusal
from .machine import Snapshot, StateMachine

if TYPE_CHECKING:
    from .node import BaseNode

# Each piece of a snapshot costs a copy, and a release of the GIL.
_PIECE_BYTES = 1 << 20
# The node sees progress, and a writer learns of a stop, only when this has been used up.
_BUFFER_BYTES = 1 << 16
_METHODS = ("apply", "apply_batch", "snapshot", "restore", "durable_position")

# By `id`, since a machine need not be hashable.
_used: weakref.WeakValueDictionary[int, StateMachine[Any]] = weakref.WeakValueDictionary()


class Adaptor:
    """Gives the machine file objects, and keeps the exception that fails it."""

    def __init__(self, machine: StateMachine[Any], logger: logging.Logger) -> None:
        for name in _METHODS:
            if inspect.iscoroutinefunction(getattr(machine, name)):
                raise TypeError(f"`{name}` runs on the node's own thread, so it cannot be `async`")
        if inspect.isgeneratorfunction(machine.snapshot):
            raise TypeError("`snapshot` must return bytes or a function, and cannot be a generator")
        machine._check()
        machine._log_to(logger)
        _programs.watch()
        self._machine = machine
        self._logger = logger
        self._digest = machine._own_method("digest")
        self._query = machine._query_method()
        # A stop or a failed disk breaks a file, and is no fault of the machine's.
        self._is_reader_broken = self._is_writer_broken = False
        self._has_digest_failed = False
        self._snapshot_failure: tuple[str, BaseException] | None = None
        self.failure: BaseException | None = None
        self.interface = machine._announced_interface()
        self._outputs = machine._outputs() or PLAIN
        self.encode = self._outputs.encode
        self.decode = self._outputs.decode
        self.apply = machine.apply
        # The native module has a quicker loop than the default one.
        self.is_stepwise = type(machine).apply_batch is StateMachine.apply_batch
        self.apply_batch = machine._raftwright_steps() if self.is_stepwise else machine.apply_batch

    def claim(self) -> None:
        """Takes the machine, before a start that Ctrl-C could hide after it has applied commands.

        A second node would apply the log on top of what the first had applied.
        """
        if id(self._machine) in _used and self.durable_position() is None:
            raise MisuseError(
                f"this {type(self._machine).__name__} has been given to a node before, and the log "
                "would be applied to it twice; give each start a new one"
            )
        if hasattr(self._machine, "__weakref__"):
            _used[id(self._machine)] = self._machine

    def release(self) -> None:
        """Gives the machine back after a refused start, which has applied nothing."""
        _used.pop(id(self._machine), None)

    def attach(self, node: "BaseNode[Any]") -> None:
        """Notes that a node has started with the machine."""
        self._machine._attach(node)

    def durable_position(self) -> Position | None:
        """As the machine's."""
        return self._machine.durable_position()

    def query(self, query: bytes) -> bytes | None:
        """The encoded answer, or `None` if the machine takes no queries."""
        if self._query is None:
            return None
        try:
            return self.encode(self._query(query))
        except Refusal as refusal:
            return self.encode(refusal)

    def snapshot(self) -> Callable[[Lent], None]:
        """Captures the state, and gives what writes it."""
        self._snapshot_failure = None
        snapshot = _captured("snapshot", self._machine._raftwright_capture())
        return self._stream(snapshot if callable(snapshot) else lambda file: file.write(snapshot))

    def digest(self) -> bytes | Callable[[Lent], None] | Sequence[tuple[str, int, int]] | None:
        """Gives the bytes to hash, what writes them, or parts that are hashed already."""
        if self._digest is None:
            return self._machine._digest_parts()
        digest = self._digest()
        if digest is None:
            return None
        digest = _captured("digest", digest)
        return self._stream(digest) if callable(digest) else digest

    def _stream(self, write: Callable[[BinaryIO], object]) -> Callable[[Lent], None]:
        def note_broken() -> None:
            self._is_writer_broken = True

        def stream(lent: Lent) -> None:
            with io.BufferedWriter(_File(lent, note_broken), _BUFFER_BYTES) as file:
                write(cast(BinaryIO, file))

        return stream

    def restore(self, lent: Lent) -> None:
        """As the machine's."""

        def note_broken() -> None:
            self._is_reader_broken = True

        with io.BufferedReader(_File(lent, note_broken), _BUFFER_BYTES) as file:
            self._machine.restore(cast(BinaryIO, file))

    def fail(self, exception: BaseException) -> str:
        """Logs the traceback of what stops the node, and gives one line of it for the status."""
        # Python wraps one that leaves a generator, such as a loop over commands.
        if type(exception) is RuntimeError and isinstance(exception.__cause__, StopIteration):
            exception = exception.__cause__
        if not self._is_reader_broken:
            self.failure = self.failure or exception
            self._logger.error("the state machine raised an exception", exc_info=exception)
        return _summary(exception)

    def fail_snapshot(self, exception: BaseException) -> str:
        """As `fail`, for a snapshot. The node goes on."""
        summary = _summary(exception)
        if not self._take_broken_writer():
            self._snapshot_failure = summary, exception
            self._logger.error("the state machine's snapshot failed", exc_info=exception)
        return summary

    def fail_digest(self, exception: BaseException) -> str:
        """As `fail`, for a digest. The node goes on, and may ask every second."""
        if not self._take_broken_writer() and not self._has_digest_failed:
            self._has_digest_failed = True
            self._logger.error("the state machine's digest failed", exc_info=exception)
        return _summary(exception)

    def fail_request(self, exception: BaseException) -> str:
        """As `fail`, for a query or for an output's encoding. Only its caller is told."""
        return _summary(exception)

    def _take_broken_writer(self) -> bool:
        was_broken, self._is_writer_broken = self._is_writer_broken, False
        return was_broken

    def cause_of(self, error: Error) -> BaseException | None:
        """The machine's exception that led to this error, if one did."""
        if self.failure and error.code in ("state_machine", "outcome_unknown", "stopped"):
            return self.failure
        summary, exception = self._snapshot_failure or ("", None)
        # The library may have shortened it, or replaced a line break.
        is_quoted = summary.partition("\n")[0][:80] in str(error)
        return exception if error.code == "state_machine" and is_quoted else None


def _summary(exception: BaseException) -> str:
    what = traceback.format_exception_only(exception)[-1].strip()
    frames = traceback.extract_tb(exception.__traceback__)[::-1]
    places = [f"{it.name} ({Path(it.filename).name}:{it.lineno})" for it in frames[:8]]
    return f"{what[:1000]}, in {', from '.join(places)}" if places else what[:1000]


def _captured(method: str, result: Snapshot) -> bytes | Callable[[BinaryIO], object]:
    if callable(result):
        return result
    if not isinstance(result, bytes | bytearray | memoryview | str):
        raise TypeError(
            f"`{method}` must return bytes, str or a function, not {type(result).__name__}"
        )
    # A copy of what is mutable, since it is written while commands are applied.
    return result.encode() if isinstance(result, str) else bytes(result)


class _File(io.RawIOBase):
    """Either end of a snapshot. The buffered object around it decides which."""

    def __init__(self, lent: Lent, on_broken: Callable[[], None]) -> None:
        self._lent = lent
        self._on_broken = on_broken
        self._offset = 0

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        piece = self._read(min(len(view), _PIECE_BYTES))
        view[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while piece := self._read(_PIECE_BYTES):
            whole.write(piece)
        return whole.getvalue()

    def write(self, data: Any, /) -> int:
        piece = bytes(memoryview(data).cast("B")[:_PIECE_BYTES])
        try:
            self._lent.write(piece)
        except OSError:
            self._on_broken()
            raise
        self._offset += len(piece)
        return len(piece)

    def _read(self, most: int) -> bytes:
        try:
            piece = self._lent.read(most)
        except OSError:
            self._on_broken()
            raise
        self._offset += len(piece)
        return piece
