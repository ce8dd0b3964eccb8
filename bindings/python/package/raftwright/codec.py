"""How a `Replicated` object's arguments and state become bytes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, Protocol

from . import _native
from ._values import paths
from ._values.classes import Classes, Encoder, Type

__all__ = ["Codec", "Encoder", "Json"]

SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Codec(Protocol):
    """An object or a module with `dumps` and `loads`.

    What it loads must equal what it dumped, in type too. Otherwise a node that has restored a
    snapshot would differ from one that has applied the commands.
    """

    def dumps(self, value: Any, /) -> bytes | str:
        """Encodes a value."""

    def loads(self, data: bytes, /) -> Any:
        """Decodes one."""


class Json:
    """The default codec: JSON that gives back just what it was given, or refuses it.

    What plain JSON would lose or change is tagged, as in `{"$tuple": [1, 2]}`. It knows the basic
    types, the standard library's everyday values, and `types`. As the codec of a `Replicated`
    class, it also knows the classes of that class's module.
    """

    _classes = Classes((), ())

    def __init__(self, types: Iterable[Type] = ()) -> None:
        self._classes = Classes(types, ())

    def dumps(self, value: Any, /) -> bytes:
        """Encodes a value. Any other type, a subclass too, is a `TypeError` with the path to it."""
        return self._dumps(value, paths.of_value)

    def loads(self, data: bytes, /) -> Any:
        """Decodes one, or raises `ValueError`. It runs no code of the sender's."""
        try:
            return _native.loads(data if type(data) is bytes else bytes(data), self._classes)
        except MemoryError:
            raise
        except Exception as error:
            words = error if type(error) is ValueError else repr(error)
            raise ValueError(f"a replicated value cannot be decoded: {words}") from error

    def _extended(self, types: Iterable[Type], modules: Iterable[str]) -> Json:
        """A codec that also knows `types`, and the classes that `modules` define."""
        extended = Json()
        extended._classes = Classes(dict.fromkeys([*self._classes.types, *types]), modules)
        return extended

    def _dumps(self, value: object, root: paths.Root, sorts_sets: bool = False) -> bytes:
        try:
            return _native.dumps(value, self._classes, False, sorts_sets)
        except _native.UnencodableError as error:
            raise paths.explain(error, root) from error.args[0]

    def _capture(self, value: object, root: paths.Root) -> Callable[[BinaryIO], None]:
        """As `_dumps`, but the bulk of the work is left to the function that it returns."""
        try:
            return _native.capture_of(value, self._classes)
        except _native.UnencodableError as error:
            raise paths.explain(error, root) from error.args[0]

    def _dumps_form_1(self, value: object) -> bytes | None:
        """Encodes a value for any build, if it can. A shared object becomes separate copies."""
        try:
            return _native.dumps(value, self._classes, True)
        except _native.UnencodableError:
            return None

    def _copy(self, value: Any) -> Any:
        """A deep copy. An object that the codec does not know is kept, unless in a container."""
        if type(value) in SCALARS:
            return value
        try:
            return _native.loads(_native.dumps(value, self._classes, False), self._classes)
        except _native.UnencodableError:
            is_container = isinstance(value, list | dict | set | tuple | bytearray)
            return copy.deepcopy(value) if is_container else value
