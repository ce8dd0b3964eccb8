"""Replicated objects, and their codec."""

import collections
import copy
import json
import pickle
import threading
from dataclasses import dataclass, field
from fractions import Fraction
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pytest

import raftwright
from raftwright import MisuseError, Node, Refusal, Replicated, StateMachineError, replicated
from raftwright.codec import Json
from raftwright.testing import Cluster
from rig import PATIENCE, alone, single, until


class Overdrawn(Refusal):
    pass


@dataclass
class Bank(Replicated):
    balances: dict[int, int] = field(default_factory=dict)

    @replicated
    def deposit(self, account: int, amount: int) -> int:
        if self.balances.get(account, 0) + amount < 0:
            raise Overdrawn(account)
        self.balances[account] = self.balances.get(account, 0) + amount
        return self.balances[account]

    @replicated
    def move(self, source: int, target: int, *, amount: int) -> None:
        self.deposit(source, -amount)
        self.deposit(target, amount)

    @replicated
    def close(self, account: int) -> int:
        return self.balances.pop(account)

    @replicated
    def audit(self) -> None:
        raise OSError("this may happen on one node only")


def test_calls_run_everywhere_and_survive_snapshots() -> None:
    with Cluster(Bank, snapshot_every=1, request_timeout=PATIENCE) as cluster:
        assert cluster.machine(0).deposit(1, 10) == 10
        cluster.machine(1).move(1, 2, amount=4)
        handles = [cluster.machine(2).deposit.submit(3, 1) for _ in range(100)]
        assert [handle.result() for handle in handles] == list(range(1, 101))
        cluster.restart(0)
        for node in cluster:
            assert node.read(copy.deepcopy) == Bank({1: 6, 2: 4, 3: 100})


def test_a_bad_call_fails_at_its_caller_and_the_log_still_replays(tmp_path: Path) -> None:
    bank: Any = Bank()
    with pytest.raises(MisuseError, match="give it to a Node"):
        bank.deposit(1, 1)
    with single(bank, tmp_path) as node:
        bank.deposit(1, 5)
        sent = node.status().commit_index
        for arguments in [(1,), (1, 2, 3), (1, Fraction(1, 2))]:
            with pytest.raises(TypeError):
                bank.deposit(*arguments)
        with pytest.raises(MisuseError):
            node.propose(b"junk")
        assert node.status().commit_index == sent

        with pytest.raises(TypeError, match="unsupported operand"):
            bank.deposit(1, "five")
        with pytest.raises(KeyError):
            bank.close(9)
        with pytest.raises(Overdrawn):
            bank.move(1, 2, amount=6)
    with pytest.raises(MisuseError, match="applied to it twice"):
        single(bank, tmp_path)
    with single(Bank(), tmp_path) as again:
        assert again.read(lambda bank: bank.balances) == {1: 5}


def test_other_exceptions_stop_the_node(tmp_path: Path) -> None:
    class Strict(Bank, refusals=()):
        pass

    class Empty(Bank):
        @replicated
        def first(self) -> int:
            return next(iter(self.balances))

    bank, strict, empty = Bank(), Strict(), Empty()
    cases: list[Any] = [(bank, bank.audit, OSError), (strict, lambda: strict.close(9), KeyError)]
    cases.append((empty, empty.first, StopIteration))
    for machine, call, cause in cases:
        node = single(machine, tmp_path / cause.__name__)
        with pytest.raises(raftwright.OutcomeUnknownError):
            call()
        with pytest.raises(StateMachineError) as failure:
            node.stop()
        assert isinstance(failure.value.__cause__, cause)


def test_a_version_that_cannot_take_a_call_stops_and_does_not_skip_it(tmp_path: Path) -> None:
    class Without(Replicated):
        pass

    class Narrower(Replicated):
        @replicated
        def deposit(self, amount: int) -> None:
            pass

    with single(bank := Bank(), tmp_path):
        bank.deposit(1, 5)
        # The stop's snapshot fails on this, which leaves the call to replay.
        vars(bank)["unknown"] = object()
    for older in (Without(), Narrower()):
        with pytest.raises(StateMachineError), Node(older, alone(tmp_path)) as node:
            node.stopped(PATIENCE)


def test_a_restore_keeps_new_attributes_and_not_deleted_ones(tmp_path: Path) -> None:
    class Old(Replicated):
        def __init__(self) -> None:
            self.draft = True

        @replicated
        def finish(self) -> None:
            del self.draft

    class New(Old):
        def __init__(self) -> None:
            super().__init__()
            self.added = 7

    with single(old := Old(), tmp_path) as node:
        old.finish()
        node.backup(tmp_path / "backup")
    with single(New(), tmp_path) as upgraded:
        assert upgraded.read(vars) == {"added": 7}


def test_a_snapshot_decodes_nothing(tmp_path: Path) -> None:
    decoded: list[bytes] = []

    class Watched:
        def dumps(self, value: object) -> bytes:
            return pickle.dumps(value)

        def loads(self, data: bytes) -> Any:
            decoded.append(data)
            return pickle.loads(data)

    class Table(Bank, codec=Watched()):
        pass

    with single(table := Table(), tmp_path) as node:
        table.deposit(1, 5)
        decoded.clear()
        node.read(Table.snapshot)
        assert decoded == []


def test_a_codec_of_the_users_and_a_fence(tmp_path: Path) -> None:
    class Pickled(Bank, codec=pickle):
        pass

    bank, half = Pickled(), Fraction(1, 2)
    with single(bank, tmp_path) as node:
        token = until(node.token)
        deposit: Any = bank.deposit.using(token=token, timeout=PATIENCE)
        assert deposit(1, half) == half
        with pytest.raises(raftwright.NotLeaderError):
            bank.deposit.using(token=raftwright.Token(token.fence + 1))(1, 1)


def test_a_codec_may_refuse_a_call(tmp_path: Path) -> None:
    caller = threading.current_thread()

    class Picky:
        dumps = staticmethod(pickle.dumps)

        def loads(self, data: bytes) -> Any:
            value = pickle.loads(data)
            is_applying = threading.current_thread() is not caller
            if is_applying and isinstance(value, list) and value[1] == [1, 13]:
                raise Overdrawn("unlucky")
            return value

    class Wary(Bank, codec=Picky()):
        pass

    with single(bank := Wary(), tmp_path):
        with pytest.raises(Overdrawn):
            bank.deposit(1, 13)
        assert bank.deposit(1, 5) == 5


def test_a_class_that_cannot_work_is_refused_before_anything_is_written(tmp_path: Path) -> None:
    class Defaults(Replicated):
        def __init__(self) -> None:
            self.counts = collections.defaultdict[str, int](lambda: 0)

    class Slotted(Replicated):
        __slots__ = ("total",)

    async def coroutine(self: Replicated) -> None:
        pass

    for machine, why in [(Defaults(), "defaultdict"), (Slotted(), "__slots__")]:
        with pytest.raises(TypeError, match=why):
            single(machine, tmp_path)
    with pytest.raises(TypeError, match="plain method"):
        replicated(coroutine)
    with pytest.raises(TypeError, match="another name"):
        type("Clash", (Replicated,), {"apply": replicated(lambda self: None)})
    assert not list(tmp_path.iterdir())


def test_state_that_a_snapshot_would_miss_or_change_is_refused(tmp_path: Path) -> None:
    class Shared(Replicated):
        jobs: list[str] = []  # noqa: RUF012 - the mistake under test.

    class Lossy(Bank, codec=json):
        pass

    with pytest.raises(TypeError, match="class attribute `jobs`"):
        Node(Shared(), data_dir=tmp_path, listen="127.0.0.1:0")
    with pytest.raises(TypeError, match="changes tuples or keys"):
        Node(Lossy(), data_dir=tmp_path, listen="127.0.0.1:0")


def test_results_aliases_and_huge_numbers_harm_no_node() -> None:
    class Branch(Bank):
        credit = Bank.deposit

        @replicated
        def close(self, account: int, reason: str) -> dict[int, int]:  # type: ignore[override]
            return self.balances

    with Cluster(Bank, 1, snapshot_every=1) as cluster:
        bank = cluster.machine(0)
        huge = 9 * 10**4299
        assert [bank.deposit(1, huge), bank.deposit(1, huge)] == [huge, 2 * huge]
        assert bank.deposit(1, -2 * huge) == 0
    with Cluster(Branch, 1) as branches:
        branch = branches.machine(0)
        assert branch.credit(1, 5) == 5
        with pytest.raises(TypeError, match="overridden"):
            Bank.close(branch, 1)
        branch.close(1, "moved").clear()
        assert branch.deposit(1, 1) == 6


def test_json_gives_back_what_it_was_given_or_refuses() -> None:
    codec = Json()
    plain = {"a": [1, 2.0, None, True, "\ud800é"], "b": float("inf")}
    tagged = [(1, [2]), {3}, frozenset({(4,)}), b"\xff", {1: 2, (3,): {}}, {"$set": [1]}]
    assert repr(codec.loads(codec.dumps([plain, tagged]))) == repr([plain, tagged])
    assert codec.dumps({"a": [1]}) == b'{"a":[1]}'

    with pytest.raises(TypeError, match="HTTPStatus"):
        codec.dumps([HTTPStatus.OK])
    endless: dict[int, object] = {}
    endless[0] = endless
    loaded = codec.loads(codec.dumps(endless))
    assert loaded[0] is loaded
