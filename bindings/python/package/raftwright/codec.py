"""How a `Replicated` object's arguments and state become bytes."""

import base64
import json
from collections.abc import Callable
from typing import Any, Protocol

__all__ = ["Codec", "Json"]

_MAX_DEPTH = 200
# Python may be set to refuse decimal numbers of over 640 digits, which is 2126 bits.
_MAX_DECIMAL_BITS = 2000
_PLAIN = (type(None), bool, int, float, str)
_TAGS: dict[str, Callable[[Any], object]] = {
    "$bytes": base64.b64decode,
    "$dict": dict,
    "$frozenset": frozenset,
    "$int": lambda text: int(text, 16),
    "$set": set,
    "$tuple": tuple,
}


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

    What plain JSON would lose or change is tagged, as in `{"$tuple": [1, 2]}`: tuples, sets,
    frozensets, bytes, huge integers, and dicts whose keys are not all text.
    """

    def dumps(self, value: Any, /) -> bytes:
        """Encodes a value. Any other type, a subclass too, is a `TypeError`."""
        return json.dumps(_tagged(value, 0), separators=(",", ":")).encode()

    def loads(self, data: bytes, /) -> Any:
        """Decodes one. It runs no code of the sender's."""
        return _decoder.decode(data.decode())


def _tagged(value: Any, depth: int) -> object:
    kind, depth = type(value), depth + 1
    if kind is int and value.bit_length() > _MAX_DECIMAL_BITS:
        return {"$int": hex(value)}
    if kind in _PLAIN:
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"a replicated value holds itself, or is nested over {_MAX_DEPTH} deep")
    if kind is list:
        return [_tagged(item, depth) for item in value]
    if kind is dict:
        if all(type(key) is str and key not in _TAGS for key in value):
            return {key: _tagged(item, depth) for key, item in value.items()}
        pairs = [[_tagged(key, depth), _tagged(item, depth)] for key, item in value.items()]
        return {"$dict": pairs}
    if kind in (tuple, set, frozenset):
        return {f"${kind.__name__}": [_tagged(item, depth) for item in value]}
    if kind is bytes:
        return {"$bytes": base64.b64encode(value).decode()}
    raise TypeError(
        f"a value of type {kind.__name__} cannot be replicated as JSON; use None, bool, int, "
        "float, str, bytes, list, tuple, set, frozenset and dict, or give the class a `codec`"
    )


def _untagged(pairs: dict[str, Any]) -> object:
    if len(pairs) == 1:
        [(key, value)] = pairs.items()
        if key in _TAGS:
            return _TAGS[key](value)
    return pairs


_decoder = json.JSONDecoder(object_hook=_untagged)
