"""What the native module calls in place of the user's state machine."""

import inspect
import io
import logging
import traceback
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

from ._native import Lent, Position
from .errors import MisuseError
from .machine import StateMachine
from .values import Data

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
        self._machine = machine
        self._logger = logger
        self._is_file_broken = False
        self.failure: BaseException | None = None
        self.apply = machine.apply
        # The native module has a quicker loop than the default one.
        is_default = type(machine).apply_batch is StateMachine.apply_batch
        self.apply_batch = None if is_default else machine.apply_batch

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

    def attach(self, node: object) -> None:
        """Notes that a node has started with the machine."""
        self._machine._attach(node)

    def durable_position(self) -> Position | None:
        """As the machine's."""
        return self._machine.durable_position()

    def snapshot(self) -> Callable[[Lent], None]:
        """Captures the state, and gives what writes it."""
        snapshot = self._machine.snapshot()
        write = snapshot if callable(snapshot) else _writer_of(snapshot)

        def stream(lent: Lent) -> None:
            with io.BufferedWriter(_File(lent, self._note_broken), _BUFFER_BYTES) as file:
                write(cast(BinaryIO, file))

        return stream

    def restore(self, lent: Lent) -> None:
        """As the machine's."""
        with io.BufferedReader(_File(lent, self._note_broken), _BUFFER_BYTES) as file:
            self._machine.restore(cast(BinaryIO, file))

    def _note_broken(self) -> None:
        self._is_file_broken = True

    def fail(self, exception: BaseException) -> str:
        """Logs the traceback, and gives one line of it for the node's status."""
        # A stop or a failed disk breaks the file, and is no fault of the machine's.
        if not self._is_file_broken:
            self.failure = self.failure or exception
            self._logger.error("the state machine raised an exception", exc_info=exception)
        what = traceback.format_exception_only(exception)[-1].strip()
        frames = traceback.extract_tb(exception.__traceback__)[::-1]
        places = [f"{it.name} ({Path(it.filename).name}:{it.lineno})" for it in frames[:8]]
        return f"{what[:1000]}, in {', from '.join(places)}" if places else what[:1000]


def _writer_of(snapshot: Data) -> Callable[[BinaryIO], object]:
    if not isinstance(snapshot, bytes | bytearray | memoryview | str):
        raise TypeError(
            f"`snapshot` must return bytes, str or a function, not {type(snapshot).__name__}"
        )
    # A copy of what is mutable, since it is written while commands are applied.
    data = snapshot.encode() if isinstance(snapshot, str) else bytes(snapshot)
    return lambda file: file.write(data)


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
