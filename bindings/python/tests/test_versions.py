"""Answers from a node of another release, which may say more or less than this package knows."""

import json
import pickle
from pathlib import Path

import pytest

import raftwright
from raftwright import Admin, Member, Plan, State, Status, events
from raftwright._decode import decode
from rig import PATIENCE, Counter, relay, single

MEMBER = {
    "name": "n1",
    "id": "1",
    "address": "a:1",
    "voter": True,
    "leader": True,
    "healthy": True,
    "lag": 0,
}


def test_an_admin_client_bears_what_another_release_sends(tmp_path: Path) -> None:
    # Each is as long as what it replaces, so that the frame around it stays valid.
    changes = {
        b'"state":"ready"': b'"state":"dozes"',
        b'"leader":"n1"': b'"future":"n1"',
        b'"held":false': b'"held": true',
        b'"feature_level"': b'"future_fields"',
        b'"unknown_member"': b'"unknown_future"',
    }
    with (
        single(Counter(), tmp_path) as node,
        relay(node.address, changes=changes) as address,
        Admin(address, timeout=PATIENCE) as admin,
    ):
        status = admin.status()
        assert (status.name, status.state, status.leader) == ("n1", State.UNKNOWN, None)
        assert (status.held, status.feature_level) == (True, None)
        with pytest.raises(raftwright.Error, match="nobody") as refusal:
            admin.transfer("nobody")
        assert not isinstance(refusal.value, raftwright.UnknownMemberError)


def test_an_unknown_state_and_field_are_borne(tmp_path: Path) -> None:
    with single(Counter(), tmp_path) as node:
        fields = json.loads(node._running.status())
    status = decode(Status, json.dumps({**fields, "state": "dozing", "mood": {"is": "fine"}}))
    assert (status.name, status.state) == ("n1", State.UNKNOWN)


def test_a_field_that_is_left_out_is_absent_or_empty_or_else_is_named() -> None:
    member = decode(Member, json.dumps(MEMBER))
    assert (member.note, member.tags) == (None, {})
    with pytest.raises(raftwright.IncompatibleVersionError, match="'id'"):
        decode(Member, '{"name": "n1"}')


def test_an_unknown_error_keeps_its_code() -> None:
    numbers = {"version": 1, "failure_tolerance_before": 0, "failure_tolerance_after": 0}
    refusal = {"code": "too_sunny", "message": "wait for rain"}
    error = decode(Plan, json.dumps({**numbers, "refusal": refusal})).refusal
    for it in (error, pickle.loads(pickle.dumps(error))):
        assert type(it) is raftwright.Error
        assert (it.code, str(it)) == ("too_sunny", "wait for rain")


def test_an_unknown_event_keeps_its_fields() -> None:
    fields = {"kind": "eclipse", "minutes": 4}
    assert events._decode(json.dumps(fields)) == events.Unknown(fields)
    assert events._decode('{"kind": "lagged", "count": 9}') == events.Lagged()
