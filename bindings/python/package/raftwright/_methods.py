"""The decorators `replicated` and `query`, and the methods that they make."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from ._link import LevelUnknownError, link_of
from ._native import Command, Handle
from ._operator import UNFENCED, checked_version, fence_of
from ._schema import Marked
from .errors import IncompatibleVersionError, MisuseError
from .values import Data, Duration, Token

if TYPE_CHECKING:
    from ._replicated import Replicated

P = ParamSpec("P")
T = TypeVar("T")


class _Applying(threading.local):
    """What this thread applies, and to which object."""

    now: tuple[Replicated, Command] | None = None


applying = _Applying()


def current_command() -> Command:
    """Inside a replicated method, the command that runs it. It is the same on every node.

    Its `elapsed` is the cluster's time, which takes the place of a clock, and its `position` is its
    unique place in the history. Branch on its `version` to change what a method does from one
    application version on. A replay after a restart gives the same three.
    """
    if applying.now is None:
        raise MisuseError("`current_command` works only while a replicated method runs")
    return applying.now[1]


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate[Any, P], T], /
    ) -> ReplicatedFunction[P, T]: ...


@overload
def replicated(function: Callable[Concatenate[Any, P], T], /) -> ReplicatedFunction[P, T]: ...
@overload
def replicated(*, since: int = 0, frees_space: bool = False) -> _Decorator: ...
def replicated(
    function: Callable[..., Any] | None = None, /, *, since: int = 0, frees_space: bool = False
) -> object:
    """Makes a method of a `Replicated` object run on every node.

    A call that some member's release of the method could not take is not sent, and raises
    `IncompatibleVersionError`. With `@replicated(since=2)`, so does every call until the cluster's
    application version is 2.

    Mark a method that deletes with `@replicated(frees_space=True)`. Its calls then go on while
    others raise `DiskFullError`.
    """
    decorate = functools.partial(
        ReplicatedFunction, since=checked_version(since), frees_space=frees_space
    )
    return decorate if function is None else decorate(function)


class ReplicatedFunction(Marked, Generic[P, T]):
    """A replicated method, as its class holds it."""

    is_query = False
    _function: Callable[..., T]

    def __init__(
        self, function: Callable[Concatenate[Any, P], T], since: int, frees_space: bool
    ) -> None:
        super().__init__(function)
        self._since = since
        self._frees_space = frees_space

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> ReplicatedFunction[P, T]: ...
    @overload
    def __get__(
        self, instance: Replicated, owner: type | None = None
    ) -> ReplicatedMethod[P, T]: ...
    def __get__(self, instance: Replicated | None, owner: type | None = None) -> object:
        if instance is None:
            return self
        return ReplicatedMethod(self, instance, UNFENCED, self._since, None, None)

    def __call__(self, instance: Replicated, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self.__get__(instance)(*arguments, **keywords)


class ReplicatedMethod(Generic[P, T]):
    """A replicated method of one object, or of a client's proxy."""

    __slots__ = ("_instance", "_method", "_request_id", "_since", "_timeout", "_token")

    def __init__(
        self,
        method: ReplicatedFunction[P, T],
        instance: Replicated,
        token: Token,
        since: int,
        request_id: Data | None,
        timeout: Duration | None,
    ) -> None:
        self._method = method
        self._instance = instance
        self._token = token
        self._since = since
        self._request_id = request_id
        self._timeout = timeout

    def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        """Runs the method on every node, and blocks for its result.

        Inside another replicated method of the same object, it is an ordinary call.
        """
        if applying.now is not None and applying.now[0] is self._instance:
            return self._method._function(self._instance, *arguments, **keywords)
        caller = link_of(self._instance).caller_of(self._method)
        caller._check_may_block("a replicated method")
        try:
            handle = self.submit(*arguments, **keywords)
        except (LevelUnknownError, IncompatibleVersionError):
            # A node that has just started may not know the cluster's level, or have an old one.
            caller._block_for(caller._running.barrier(self._timeout))
        else:
            return caller._block_for(handle)
        return caller._block_for(self.submit(*arguments, **keywords))

    def submit(self, /, *arguments: P.args, **keywords: P.kwargs) -> Handle[T]:
        """Sends the call, and returns at once. Await the handle, or call its `result()`."""
        fence = None if self._token is UNFENCED else fence_of(self._token)
        return link_of(self._instance).propose(
            self._method, arguments, keywords, fence, self._since, self._request_id, self._timeout
        )

    def using(
        self,
        *,
        token: Token = UNFENCED,
        since: int = 0,
        request_id: Data | None = None,
        timeout: Duration | None = None,
    ) -> ReplicatedMethod[P, T]:
        """The same method, with the options of `Node.propose`."""
        return ReplicatedMethod(
            self._method,
            self._instance,
            self._token if token is UNFENCED else token,
            max(self._since, checked_version(since)),
            self._request_id if request_id is None else request_id,
            self._timeout if timeout is None else timeout,
        )

    def __repr__(self) -> str:
        return f"<replicated method {self._method._function.__qualname__} of {self._instance!r}>"


def query(function: Callable[Concatenate[Any, P], T], /) -> QueryFunction[P, T]:
    """Makes a method of a `Replicated` object a read, which a client can call too.

    It runs on one member, between replicated calls, and must change nothing. Whatever it raises
    goes to its caller, and stops no node.
    """
    return QueryFunction(function)


class QueryFunction(Marked, Generic[P, T]):
    """A query, as its class holds it."""

    is_query = True
    _function: Callable[..., T]

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> QueryFunction[P, T]: ...
    @overload
    def __get__(self, instance: Replicated, owner: type | None = None) -> QueryMethod[P, T]: ...
    def __get__(self, instance: Replicated | None, owner: type | None = None) -> object:
        return self if instance is None else QueryMethod(self, instance, (False, None), None)

    def __call__(self, instance: Replicated, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self.__get__(instance)(*arguments, **keywords)


class QueryMethod(Generic[P, T]):
    """A query of one object, or of a client's proxy."""

    __slots__ = ("_freshness", "_instance", "_method", "_timeout")

    def __init__(
        self,
        method: QueryFunction[P, T],
        instance: Replicated,
        freshness: tuple[bool, Duration | None],
        timeout: Duration | None,
    ) -> None:
        self._method = method
        self._instance = instance
        self._freshness = freshness
        self._timeout = timeout

    def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        """Blocks for the result, which by default shows every acknowledged write.

        It is an ordinary call inside a replicated method, a query or a read of the same object, and
        on an object that has no node.
        """
        caller = link_of(self._instance).caller
        if caller is None or caller._is_calling():
            return self._method._function(self._instance, *arguments, **keywords)
        caller._check_may_block("a query")
        return caller._block_for(self.submit(*arguments, **keywords))

    def submit(self, /, *arguments: P.args, **keywords: P.kwargs) -> Handle[T]:
        """Begins the query, and returns at once. Await the handle, or call its `result()`."""
        link = link_of(self._instance)
        if link.caller is None:
            raise MisuseError("no node has started with this object; give it to a Node first")
        self._method._check_call(arguments, keywords)
        call = self._method, arguments, keywords
        return link.caller._call_query(link.schema, *call, self._freshness, self._timeout)

    def using(
        self,
        *,
        stale: bool | None = None,
        max_age: Duration | None = None,
        timeout: Duration | None = None,
    ) -> QueryMethod[P, T]:
        """The same query, with the options of `Node.read`."""
        is_kept = stale is None and max_age is None
        freshness = self._freshness if is_kept else (bool(stale), max_age)
        timeout = self._timeout if timeout is None else timeout
        return QueryMethod(self._method, self._instance, freshness, timeout)

    def __repr__(self) -> str:
        return f"<query {self._method._function.__qualname__} of {self._instance!r}>"
