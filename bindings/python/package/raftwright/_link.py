"""The way from a `Replicated` object to its node, or from a proxy to its client."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, NoReturn

from . import _interface
from ._native import FORM_2, Demand, Handle
from ._schema import Schema, schema_of
from .errors import IncompatibleVersionError, MisuseError, NoLeaderError
from .values import Data, Duration

if TYPE_CHECKING:
    from ._caller import Caller
    from ._methods import ReplicatedFunction
    from ._parts import Attributes
    from ._trial import Trials

FORM_2_LEVEL = 2
"""From this feature level on, every member reads the default codec's second form."""
# A method with `**keywords` can be called in endless ways.
_MAX_CALL_SHAPES = 1024


class LevelUnknownError(NoLeaderError):
    """A call can be neither sent nor refused until the node has joined its cluster."""


class Link:
    """What an object has besides its state. It turns calls into commands, and sends them."""

    caller: Caller | None = None
    logger = logging.getLogger("raftwright")
    # These four are only for the default `snapshot`.
    empty_state: bytes | None = None
    empty_names = frozenset[str]()
    attributes: Attributes | None = None
    trials: Trials | None = None
    _level: int | None = None

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        # For each shape of call that fits its signature: the method's name, and what it demands
        # with each set of classes that its arguments have held.
        self._calls: dict[tuple[object, ...], tuple[str, dict[_interface.Uses, Demand]]] = {}

    def feature_level(self) -> int | None:
        """The cluster's, if the node knows it. It never falls, so a high one is not asked again."""
        if self.caller is not None and (self._level or 0) < FORM_2_LEVEL:
            self._level = self.caller._feature_level()
        return self._level

    def caller_of(self, method: ReplicatedFunction[..., Any]) -> Caller:
        """The node or the client that a call goes through."""
        if self.caller is None:
            raise MisuseError(
                f"{method._function.__qualname__} is replicated, and no node has started "
                "with this object; give it to a Node first"
            )
        return self.caller

    def propose(
        self,
        method: ReplicatedFunction[..., Any],
        arguments: tuple[object, ...],
        keywords: dict[str, object],
        fence: int | None,
        since: int,
        request_id: Data | None,
        timeout: Duration | None,
    ) -> Handle[Any]:
        """Sends a call, unless it is sure to fail."""
        if request_id is not None:
            # A repeat must be the same command, whichever process makes it.
            keywords = dict(sorted(keywords.items()))
        shape = (method, since, len(arguments), *keywords)
        call = self._calls.get(shape)
        if call is None:
            method._check_call(arguments, keywords)
            call = _remember(self._calls, shape, (self.schema.name_of(method), {}))
        name, demands = call
        caller, schema = self.caller or self.caller_of(method), self.schema
        called, sorts_sets = [name, [*arguments], keywords], request_id is not None
        command = schema.encode(called, method._root, sorts_sets)
        uses: _interface.Uses = ()
        # Any member is sure to decode the default codec's first form.
        if schema.codec is not schema.json or command.startswith(FORM_2):
            command = self._decodable(called, command, sorts_sets)
            uses = _interface.uses(command, schema.json) if schema.is_form_2(command) else ()
        demand = demands.get(uses)
        if demand is None:
            described = (name, len(arguments), list(keywords), uses)
            demand = _remember(demands, uses, Demand(since, method._frees_space, described))
        handle = caller._running.propose(command, fence, timeout, demand, request_id)
        return caller._decoded(handle, schema.outputs)

    def _decodable(self, call: list[Any], command: bytes, sorts_sets: bool) -> bytes:
        """The command, or another form of it, which every member can decode."""
        schema = self.schema
        # A request ID needs the second form's level anyway.
        if schema.is_form_2(command) and not sorts_sets:
            level = self.feature_level()
            if level is None or level < FORM_2_LEVEL:
                command = schema.json._dumps_form_1(call) or _refuse_form_2(call[0], level)
        # Once in the log, what cannot be decoded would stop every node.
        _, _, _ = schema.codec.loads(command)
        return command


def _remember(known: dict[Any, Any], key: object, value: Any) -> Any:
    if len(known) >= _MAX_CALL_SHAPES:
        known.clear()
    known[key] = value
    return value


def _refuse_form_2(name: str, level: int | None) -> NoReturn:
    if level is None:
        raise LevelUnknownError(
            f"{name} was not sent, since this node has not joined its cluster, and cannot tell "
            "whether every member can decode the arguments; wait for `ready` first"
        )
    raise IncompatibleVersionError(
        f"{name} was not sent, since its arguments need feature level {FORM_2_LEVEL} and the "
        f"cluster is at {level}; upgrade Raftwright on every member, or pass only None, bool, int, "
        "float, str, bytes, list, tuple, set, frozenset and dict"
    )


def link_of(instance: Any) -> Link:
    """That of a `Replicated` object or of a proxy."""
    # Made here, since a subclass's `__init__` need not call its base's.
    try:
        link: Link = instance._raftwright
    except AttributeError:
        link = instance._raftwright = Link(schema_of(type(instance)))
    return link
