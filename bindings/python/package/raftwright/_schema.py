"""What a `Replicated` class's members and clients must agree on: its methods, and its codec."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from ._native import FORM_2
from ._outputs import Outputs
from ._values import paths
from ._values.classes import Type
from .codec import Codec, Json


class Marked:
    """A method that `@replicated` or `@query` has marked."""

    is_query: bool

    def __init__(self, function: Callable[..., Any]) -> None:
        tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if not inspect.isfunction(function) or any(test(function) for test in tests):
            raise TypeError(f"a {self._noun} must be a plain method: not `async`, no generator")
        functools.update_wrapper(cast(Any, self), function)
        self._function: Callable[..., Any] = function
        self._signature = inspect.signature(function)

    @property
    def _noun(self) -> str:
        return "query" if self.is_query else "replicated method"

    def __set_name__(self, owner: type, name: str) -> None:
        if not hasattr(owner, "_raftwright_schema"):
            raise TypeError(f"{owner.__name__} has a {self._noun}, so must subclass Replicated")

    def _check_call(self, arguments: Sequence[object], keywords: dict[str, object]) -> None:
        try:
            self._signature.bind(None, *arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{self._function.__qualname__}(): {error}") from None

    def _root(self, steps: Sequence[paths.Step]) -> tuple[str, Sequence[paths.Step]]:
        """Names the argument that a path into a call begins with."""
        if len(steps) < 2:
            return f"{self._function.__qualname__}(): an argument", ()
        name = steps[1][1]
        if isinstance(name, int):
            code = self._function.__code__
            names = code.co_varnames[1 : code.co_argcount]
            name = names[name] if name < len(names) else f"<argument {name + 1}>"
        return f"{self._function.__qualname__}(): {name}", steps[2:]


class Schema:
    """Each class has its own."""

    def __init__(
        self, cls: type, bases: Sequence[type], codec: Codec, types: Iterable[Type]
    ) -> None:
        """`bases` is the class and its `Replicated` bases, whose modules' classes it knows."""
        modules = [base.__module__ for base in bases]
        inherited = [it for base in bases[1:] for it in schema_of(base).json._classes.types]
        if type(codec) is Json:
            codec = json = codec._extended([*inherited, *types], modules)
        elif list(types):
            raise TypeError(f"`types` is for the default codec, and {cls.__name__} has its own")
        else:
            json = Json()._extended(inherited, modules)
        self.codec: Codec = codec
        # The default codec for this class. It copies results even if another codec is in use.
        self.json: Json = json
        self.outputs = Outputs(codec, json)
        members = [member for base in reversed(cls.__mro__) for member in vars(base).items()]
        marked = [(name, it) for name, it in members if isinstance(it, Marked)]
        self.methods = {name: it for name, it in marked if not it.is_query}
        # An override that is not marked takes a query out of the clients' reach.
        visible = dict(members)
        self.queries = {name: it for name, it in marked if it.is_query and visible[name] is it}

    def encode(
        self, value: object, root: paths.Root = paths.of_value, sorts_sets: bool = False
    ) -> bytes:
        """A value in the class's codec. `root` words the start of the path to a fault."""
        if self.codec is self.json:
            return self.json._dumps(value, root, sorts_sets)
        encoded = self.codec.dumps(value)
        return encoded.encode() if isinstance(encoded, str) else encoded

    def is_form_2(self, encoded: bytes) -> bool:
        """Whether it is in the default codec's second form, which 0.1.0 cannot read."""
        return encoded[: len(FORM_2)] == FORM_2 and self.codec is self.json

    def name_of(self, method: Marked) -> str:
        """What a call of the method is sent as."""
        for name, it in (self.queries if method.is_query else self.methods).items():
            if it is method:
                return name
        raise TypeError(
            f"{method._function.__qualname__} is overridden, so only a replicated method can "
            "call it"
        )


def schema_of(cls: Any) -> Schema:
    """That of a `Replicated` class."""
    schema: Schema = cls._raftwright_schema
    return schema
