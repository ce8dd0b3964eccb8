"""An object whose decorated methods run on every node."""

from __future__ import annotations

import contextlib
import decimal
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

from . import _interface
from ._link import FORM_2_LEVEL, Link, link_of
from ._methods import applying
from ._native import MAX_INTERFACE_BYTES, Command
from ._outputs import Outputs, Passed
from ._parts import Attributes, Part
from ._schema import Schema
from ._trial import Trials
from ._values import paths
from ._values.classes import Type
from .codec import SCALARS, Codec, Json
from .config import listed
from .errors import IncompatibleVersionError, Refusal
from .machine import Snapshot, StateMachine

if TYPE_CHECKING:
    from .node import BaseNode

# What Python raises for a wrong argument. In a method that depends only on the state and the
# arguments, each is the same on every node. Every node logs it, in case the method does not.
_REFUSALS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)
# In a snapshot, the attributes of the empty state that are gone. No attribute has this name.
_DELETED = "-"
# Python's own defaults, which a process may have changed for its threads.
_DECIMAL_CONTEXT = decimal.Context(
    prec=28,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999999,
    Emax=999999,
    capitals=1,
    clamp=0,
    flags=[],
    traps=[decimal.DivisionByZero, decimal.InvalidOperation, decimal.Overflow],
)


class Replicated(StateMachine[Any]):
    """A state machine that is an ordinary object. Its attributes are its state.

    A call of a `@replicated` method, on any node, runs once on every node and in the same order.
    Change the attributes only in such methods, and let those depend only on state and arguments.
    A `@query` method reads them. A client can call both kinds, through `Client.replicated`.

    Class keywords adjust it, as in `class Bank(Replicated, types=[Account])`. `types` is the
    classes of other modules that arguments and the state may hold, and any `Encoder`s. `codec`
    replaces the whole encoding. `refusals` is the exceptions, besides `Refusal`, that are raised to
    the caller while the node runs on: by default `TypeError`, `ValueError`, `LookupError`,
    `ArithmeticError`, `AttributeError`, and the application's own. Any other stops the node.

    The members compare their attributes after writes. `unchecked` names those to leave out. To
    compare in another way, define `digest`. A class with its own `snapshot` is compared only then.
    """

    __slots__ = ("__dict__", "__weakref__", "_raftwright")

    _raftwright: Link
    _raftwright_schema: ClassVar[Schema] = Schema(object, (), Json(), ())
    __refusals: ClassVar[tuple[type[Exception], ...] | None] = None
    __unchecked: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(
        cls,
        *,
        codec: Codec | None = None,
        types: Iterable[Type] = (),
        refusals: tuple[type[Exception], ...] | None = None,
        unchecked: str | Iterable[str] = (),
        **keywords: Any,
    ) -> None:
        super().__init_subclass__(**keywords)
        own = [it for it in cls.__mro__ if issubclass(it, Replicated) and it is not Replicated]
        schema = Schema(cls, own, codec or cls._raftwright_schema.codec, types)
        cls._raftwright_schema = schema
        cls.__refusals = cls.__refusals if refusals is None else tuple(refusals)
        bases = [it for it in cls.__bases__ if issubclass(it, Replicated)]
        cls.__unchecked = frozenset(listed(unchecked)).union(*(it.__unchecked for it in bases))
        marked = {**schema.methods, **schema.queries}
        for name in (marked.keys() & dir(Replicated)) - {"digest"}:
            raise TypeError(
                f"the node itself calls `{name}`; give the {marked[name]._noun} another name"
            )

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the state, and no node."""
        return vars(self)

    def apply(self, command: Command, /) -> Any:
        """Runs the method that the command names."""
        [output] = self.__apply_each([command])
        if isinstance(output, Refusal):
            raise output
        return output

    def _raftwright_steps(self) -> Callable[[list[Command]], Iterator[object]] | None:
        is_own = getattr(self.apply, "__func__", None) is not Replicated.apply
        return None if is_own else self.__apply_each

    def __apply_each(self, commands: list[Command]) -> Iterator[object]:
        """Gives each command's result or refusal. What they all need is looked up once."""
        link, outer = link_of(self), applying.now
        methods, loads, copy = link.schema.methods, link.schema.codec.loads, link.schema.json._copy
        set_context, new_context = decimal.setcontext, _DECIMAL_CONTEXT.copy
        trials = link.trials if link.trials and not link.trials.are_over else None
        for command in commands:
            try:
                name, arguments, keywords = loads(command.data)
            except Refusal as refusal:
                yield refusal
                continue
            method = methods.get(name)
            if method is None:
                raise RuntimeError(f"this {type(self).__name__} has no replicated method {name!r}")
            applying.now = self, command
            # Each time, since a node that restored a snapshot would lack what a call had set.
            set_context(new_context())
            try:
                output = method._function(self, *arguments, **keywords)
                if type(output) not in SCALARS:
                    # Through a part of the state, the caller could change this node alone.
                    output = copy(output)
            except Refusal as refusal:
                self.__copy_parts(refusal)
                output = refusal
            except Exception as refusal:
                if not self.__is_refusal(refusal):
                    raise
                # The caller's own class took these arguments. If this one does not, it is another
                # version, and to skip the call here would let the nodes differ.
                method._signature.bind(self, *arguments, **keywords)
                link.logger.info("%s was refused: %r", name, refusal)
                self.__copy_parts(refusal)
                output = Passed(refusal)
            finally:
                applying.now = outer
            if trials is not None and name not in trials.done:
                trials.after_call(name, self.__encode_state)
            yield output

    def __answer(self, query: bytes) -> object:
        """Runs the `@query` method that a client names. Any failure is only the caller's."""
        schema = self._raftwright_schema
        try:
            name, arguments, keywords = schema.codec.loads(query)
            if name not in schema.queries:
                raise LookupError(f"its {type(self).__name__} has no `@query` method `{name}`")
            method = schema.queries[name]
            method._check_call(arguments, keywords)
        except Exception as error:
            why = f"the member's release cannot take the query: {error}"
            return Passed(IncompatibleVersionError(why))
        try:
            return method._function(self, *arguments, **keywords)
        except Exception as error:
            return Passed(error)

    def __is_refusal(self, exception: Exception) -> bool:
        if self.__refusals is not None:
            return isinstance(exception, self.__refusals)
        if isinstance(exception, _REFUSALS):
            return True
        may_be_local = isinstance(exception, OSError | MemoryError)
        return not may_be_local and self._raftwright_schema.json._classes.is_own(type(exception))

    def __copy_parts(self, exception: Exception) -> None:
        """Keeps the state from reaching the caller inside an exception."""
        with contextlib.suppress(Exception):
            arguments, attributes = self._raftwright_schema.json._copy(
                [exception.args, vars(exception)]
            )
            object.__setattr__(exception, "args", arguments)
            vars(exception).update(attributes)

    def snapshot(self) -> Snapshot:
        """Encodes every attribute. To leave some out, override this and `restore`."""
        state, link = self.__whole_state(), link_of(self)
        encoded = link.schema.encode(state, paths.of_state)
        # A node that does not know the level yet keeps its state exact.
        if link.schema.is_form_2(encoded) and link.feature_level() in range(FORM_2_LEVEL):
            return link.schema.json._dumps_form_1(state) or encoded
        return encoded

    def _raftwright_capture(self) -> Snapshot:
        link = link_of(self)
        is_own = getattr(self.snapshot, "__func__", None) is not Replicated.snapshot
        has_form_2 = (link.feature_level() or 0) >= FORM_2_LEVEL
        if is_own or not has_form_2 or link.schema.codec is not link.schema.json:
            return self.snapshot()
        return link.schema.json._capture(self.__whole_state(), paths.of_state)

    def __whole_state(self) -> dict[str, Any]:
        deleted = sorted(link_of(self).empty_names - vars(self).keys())
        return {**vars(self), _DELETED: deleted} if deleted else dict(vars(self))

    def restore(self, file: BinaryIO, /) -> None:
        """Replaces the attributes. One that is newer than the snapshot starts afresh."""
        encoded, link = file.read(), link_of(self)
        if link.trials:
            link.trials.note_size(len(encoded))
        empty = {} if link.empty_state is None else link.schema.codec.loads(link.empty_state)
        state = {**empty, **link.schema.codec.loads(encoded)}
        for name in state.pop(_DELETED, ()):
            state.pop(name, None)
        self.__dict__ = state

    def __encode_state(self) -> bytes:
        return self._raftwright_schema.encode(dict(vars(self)), paths.of_state)

    def _digest_parts(self) -> list[Part] | None:
        attributes = link_of(self).attributes
        return None if attributes is None else attributes.parts(vars(self))

    def _announced_interface(self) -> str:
        schema = self._raftwright_schema
        methods = _interface.describe({name: it._signature for name, it in schema.methods.items()})
        if schema.codec is not schema.json:
            return methods
        whole = methods + _interface.describe_classes(schema.json)
        if len(whole.encode()) <= MAX_INTERFACE_BYTES:
            return whole
        link_of(self).logger.warning(
            "the module of %s has too many classes to announce, so a call with one that this node "
            "lacks would stop it; move those that are never replicated to another module",
            type(self).__name__,
        )
        return methods

    def _outputs(self) -> Outputs:
        return self._raftwright_schema.outputs

    def _query_method(self) -> Callable[[bytes], object]:
        return self.__answer

    def _check(self) -> None:
        kind = type(self)
        if kind.snapshot is Replicated.snapshot:
            self.__check_whole()
            # An attribute that cannot be encoded is found now, and not at the first snapshot.
            link = link_of(self)
            if link.empty_state is None:
                link.empty_state, link.empty_names = self.__encode_state(), frozenset(vars(self))
                functions = [method._function for method in link.schema.methods.values()]
                methods = [*functions, kind.apply, kind.apply_batch]
                link.attributes = Attributes(self, link.schema.codec, methods, self.__unchecked)

    def _log_to(self, logger: logging.Logger) -> None:
        link = link_of(self)
        link.logger = logger
        if link.empty_state is not None:
            link.trials = Trials(logger)
            link.trials.note_size(len(link.empty_state))

    def __check_whole(self) -> None:
        """Refuses a state that would not come back from a snapshot as it was."""
        kind = type(self)
        for base in (base for base in kind.__mro__ if base is not Replicated):
            if vars(base).get("__slots__"):
                raise TypeError(f"a snapshot would miss the `__slots__` of {kind.__name__}")
            for name, value in vars(base).items():
                is_state = name[0].islower() and isinstance(value, list | dict | set)
                if is_state and name not in vars(self):
                    raise TypeError(
                        f"a snapshot would miss the class attribute `{name}`; set it in "
                        "`__init__`, or name it in capitals if it is a constant"
                    )
        probe = {"a": {1: (2, [3])}}
        schema = self._raftwright_schema
        if schema.codec.loads(schema.encode(probe)) != probe:
            raise TypeError(
                f"the codec of {kind.__name__} changes tuples or keys, so a node that restored a "
                "snapshot would differ; use another, or override `snapshot` and `restore`"
            )

    def _attach(self, node: BaseNode[Any]) -> None:
        node._takes_bytes = False
        link_of(self).caller = node
