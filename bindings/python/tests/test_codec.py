"""The default codec, without a node."""

import dataclasses
import enum
import io
import json
import pickle
import sys
import threading
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from http import HTTPStatus
from pathlib import Path
from random import Random
from typing import Any

import pydantic
import pytest

from raftwright import Encoder, Replicated
from raftwright._values import paths
from raftwright._values.digest import digest
from raftwright.codec import Json
from rig import run, script
from samples import BASIC, CODEC, STANDARD, Generator, Job, Key, Order, Point, User, describe

RELEASED = (Path(__file__).parent / "released-payloads.txt").read_text("utf-8").splitlines()[1:]


def again(value: Any, codec: Json = CODEC) -> Any:
    return codec.loads(codec.dumps(value))


def upgraded(value: object, new: type) -> Any:
    """The value as another version of its class loads it."""
    return Json([new]).loads(Json([type(value)]).dumps(value))


def nested(depth: int, wrap: Any) -> Any:
    value: Any = b"leaf"
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("line", RELEASED, ids=range(len(RELEASED)))
def test_what_the_release_wrote_is_read_and_still_written_as_json(line: str) -> None:
    expression, payload = line.split("\t")
    value = eval(expression)
    assert describe(CODEC.loads(payload.encode())) == describe(value)
    assert describe(again(value)) == describe(value)
    written = json.loads(CODEC.dumps(value))
    # Only the keys that begin with `$` are escaped in another way.
    assert repr(written) == repr(json.loads(payload)) or '"$' in expression


def test_the_second_form_is_stable_and_is_no_json() -> None:
    shared = [Decimal("0.10")]
    payload = b'v2:[[{"$decimal":"0.10"}],{"$.Job":{"owner":{"$ref":1},"tags":[]}}]'
    assert CODEC.dumps([shared, Job(shared)]) == payload
    with pytest.raises(json.JSONDecodeError):
        json.loads(payload)
    constant = (1, 2)
    assert CODEC.dumps([constant, constant]) == b'[{"$tuple":[1,2]},{"$tuple":[1,2]}]'


def test_random_values_come_back_with_their_types_order_and_sharing() -> None:
    for value in BASIC + STANDARD:
        assert describe(again(value)) == describe(value)
    for seed in range(3000):
        value = Generator(seed).value()
        assert describe(again(value)) == describe(value), seed


def test_a_damaged_payload_gives_a_value_or_a_value_error() -> None:
    random = Random(1)
    payloads = [CODEC.dumps(Generator(seed).value(3)) for seed in range(300)]
    pieces = [*(bytes([it]) for it in b'[]{}",:\\$-.e09\xed\xff\0'), b'{"$ref":0}', b"null", b"\\u"]
    refused = 0
    for _ in range(30000):
        data = bytearray(random.choice(payloads))
        for _ in range(random.randint(1, 3)):
            at, other = random.randrange(len(data) + 1), random.choice(payloads)
            start = random.randrange(len(other))
            piece = random.choice([b"", random.choice(pieces), other[start : start + 20]])
            data[at : at + random.choice([0, 1, 1, 8, 1000])] = piece
        try:
            CODEC.loads(bytes(data))
        except ValueError:
            refused += 1
    assert 15000 < refused < 30000


@pytest.mark.parametrize(
    ("payload", "why"),
    [
        (b'v2:{"$.os.system":"true"}', "neither in the Replicated class's own module"),
        (b'v2:{"$.counts":{}}', "neither in the Replicated class's own module"),
        (b'v2:{"$defaultdict":["eval",[]]}', "neither in the Replicated class's own module"),
        (b'v2:{"$future":1}', "newer Raftwright"),
        (b'v2:{"$ref":0}', "an earlier object"),
        (b'v2:{"$bytearray":1000000000000}', "TypeError"),
        (b'v2:{"$.Colour":"mro"}', "no member 'mro'"),
        (b"[" * 1_000_000, "nested over 500 deep"),
        (b"[1] 2", "expected the end at byte 4"),
        (b"", "expected a value"),
    ],
    ids=range(10),
)
def test_a_bad_payload_is_refused_with_its_cause(payload: bytes, why: str) -> None:
    with pytest.raises(ValueError, match=why):
        CODEC.loads(payload)


def test_loading_runs_none_of_a_classes_hooks() -> None:
    @dataclass
    class Wary:
        value: int

        def fail(self, *_: object) -> Any:
            raise AssertionError("it ran")

        def __post_init__(self) -> None:
            self.fail()

        __setattr__ = __setstate__ = __reduce__ = fail
        trap = property(fail, fail)

    loaded = Json([Wary]).loads(b'v2:{"$.Wary":{"value":1,"trap":2,"__class__":3,"__dict__":{}}}')
    assert (type(loaded), loaded.value) == (Wary, 1)


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {1: it}, Key, lambda it: (it,)])
def test_nesting_has_a_limit_that_the_stack_of_a_nodes_thread_holds(wrap: Any) -> None:
    deepest, results = nested(499, wrap), []

    def walk() -> None:
        results.append(CODEC.dumps(again([deepest])) == CODEC.dumps([deepest]))
        results.append(digest([deepest], CODEC) is not None)

    usual = threading.stack_size(8 << 20)
    try:
        (thread := threading.Thread(target=walk)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert results == [True, True]
    with pytest.raises(ValueError, match=r"\.\.\. cannot be replicated: it is nested over 500"):
        CODEC.dumps([[deepest]])


def test_heavy_sharing_stays_small() -> None:
    wraps: list[Any] = [lambda it: [it, it], lambda it: (it, it), lambda it: Point(it, it)]
    for wrap in wraps:
        payload = CODEC.dumps(nested(150, wrap))
        assert len(payload) < 20000
        loaded = CODEC.loads(payload)
        assert loaded[0] is loaded[1]


def test_objects_in_a_cycle_may_be_keys() -> None:
    first, second = User(None, 1), User(None, 2)
    first.friends, second.friends = {second, first}, {first: "a", 3: "b", second: "c"}
    loaded = again(first)
    [other] = loaded.friends - {loaded}
    assert loaded in loaded.friends
    assert list(other.friends.items()) == [(first, "a"), (3, "b"), (second, "c")]
    assert other.friends[loaded] == "a"

    first.friends = frozenset([first])
    with pytest.raises(ValueError, match=r"value\.friends<member> .* by way of a frozenset"):
        CODEC.dumps(first)


@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_may_gain_and_lose_fields(slots: bool) -> None:
    def version(*fields: Any) -> type:
        return make_dataclass("Task", fields, slots=slots, frozen=True)

    old = version("id", ("last", int, 0))
    new = version(
        "id", ("tries", int, 3), ("log", list, field(default_factory=list)), ("last", int, 0)
    )
    loaded = upgraded(old(1, 2), new)
    assert loaded == new(1, 3, [], 2)
    assert slots or list(vars(loaded)) == ["id", "tries", "log", "last"]
    assert upgraded(new(1, 4), old) == old(1)
    with pytest.raises(ValueError, match="Task lacks the field `due`; give that field a default"):
        upgraded(old(1), version("id", "due"))


def test_named_tuples_and_enums_are_stored_by_name() -> None:
    make: Any = namedtuple
    old, new = make("Pair", "a b"), make("Pair", "b a c", defaults=[9])
    assert upgraded(old(a=1, b=2), new) == new(a=1, b=2, c=9)
    kinds: list[Any] = [enum.Enum, enum.Flag, enum.IntFlag]
    for kind in kinds:
        before, after = kind("State", "NEW DONE"), kind("State", "NEW HELD DONE")
        assert upgraded(before.DONE, after) is after.DONE
        with pytest.raises(ValueError, match="State has no member 'HELD'"):
            upgraded(after.HELD, before)
    unnamed = after(0b1001)
    assert again(unnamed, Json([after])) == unnamed


def test_models_come_back_whole_and_gain_fields() -> None:
    class Event(pydantic.BaseModel, frozen=True):
        at: datetime

    class Names(pydantic.RootModel[list[str]]):
        _seen: int = 0

    order = Order.model_validate({"item": [1], "colour": "red"})
    order._note = "urgent"
    event = Event.model_validate({"at": "2026-01-01T00:00:00+02:00"})
    models = [order, event, Names(["a"])]
    loaded = again(models, Json([Order, Event, Names]))
    assert (loaded, repr(loaded)) == (models, repr(models))
    assert (loaded[0].model_fields_set, loaded[0]._note) == ({"item", "colour"}, "urgent")

    class Newer(pydantic.BaseModel):
        tags: list[str] = []
        at: datetime
        year: int = pydantic.Field(default_factory=lambda fields: fields["at"].year)
        _tries: int = 3

    Newer.__qualname__ = "Event"
    loaded = upgraded(event, Newer)
    assert (loaded, loaded._tries) == (Newer(at=event.at), 3)
    assert list(loaded.model_dump()) == ["tags", "at", "year"]
    assert loaded.tags is not upgraded(event, Newer).tags


def test_pydantic_is_not_imported(tmp_path: Path) -> None:
    source = """
        import dataclasses
        from raftwright.codec import Json
        Row = dataclasses.make_dataclass("Row", ["a"])
        Json([Row]).dumps(Row(1))
        print(any(name.startswith("pydantic") for name in sys.modules))
    """
    assert run(tmp_path, *script(source)) == "False\n"


def test_attributes_besides_fields_are_kept_and_caches_are_not() -> None:
    job: Any = Job[int](1)
    job.extra = 2
    assert job.cached
    assert vars(again(job)) == {"owner": 1, "tags": [], "extra": 2}


def test_an_encoder_keeps_sharing_and_its_name_outlives_the_class() -> None:
    class Box:
        def __init__(self, inside: object) -> None:
            self.inside = inside

    codec = Json([Encoder(Box, lambda box: box.inside, Box, name="Crate")])
    inside: list[object] = []
    box = Box(inside)
    first, second, third = again([box, box, inside], codec)
    assert first is second
    assert first.inside is third
    assert Json([Encoder(Job, str, Job, name="Crate")]).loads(codec.dumps(Box(1))) == Job(1)

    with pytest.raises(TypeError, match=r"value<encoded>\[0\] cannot"):
        codec.dumps(Box([object()]))
    inside.append(box)
    with pytest.raises(ValueError, match="holds itself by way of"):
        codec.dumps(box)


def test_an_error_has_the_path_and_the_cure() -> None:
    unset = Job(1)
    del unset.owner
    cases = [
        (
            {"a": [0, Job(object())]},
            "value['a'][1].owner",
            "types=[Encoder(object, encode, decode)]",
        ),
        ({(1,): Point(0, {range(1)})}, "value[(1,)].y<member>", "does not know the type range"),
        ({HTTPStatus.OK: 1}, "value<key>", "types=[HTTPStatus]"),
        ([defaultdict(lambda: 0)], "value[0]", "a named function"),
        ([Replicated()], "value[0]", "is a state machine"),
        (unset, "value", "a field that has no default is not set"),
        (make_dataclass("Job", [])(), "value", "stands for another class, in samples"),
    ]
    for value, path, cure in cases:
        with pytest.raises(TypeError) as failure:
            CODEC.dumps(value)
        assert str(failure.value).startswith(f"{path} cannot be replicated: ")
        assert cure in str(failure.value)


def test_types_that_cannot_work_are_refused_at_once() -> None:
    @dataclasses.dataclass
    class Rows(list[int]):
        pass

    class DiskError(OSError):
        pass

    bad: list[Any] = [Fraction, Rows, DiskError, lambda: 0, sys]
    for it in bad:
        with pytest.raises(TypeError, match="Encoder"):
            Json([it])
    with pytest.raises(TypeError, match="two of `types` are named Job"):
        Json([Job, make_dataclass("Job", [])])
    with pytest.raises(TypeError, match="itself encodes Decimal"):
        Encoder(Decimal, str, Decimal)
    with pytest.raises(TypeError, match="is for the default codec"):
        type("Both", (Replicated,), {}, codec=pickle, types=[Job])


def test_a_dict_that_changes_meanwhile_is_an_error() -> None:
    state: dict[str, object] = {"a": Fraction(1)}
    codec = Json([Encoder(Fraction, lambda _: state.update(b=1), Fraction)])
    with pytest.raises(TypeError, match="changed size"):
        codec.dumps(state)


def test_a_capture_writes_the_value_as_it_was_when_it_was_taken() -> None:
    texts = [
        'a "long"\0 text',
        "é" * 9,
        "\ud800 is a lone surrogate",
        b"\0" * (2 << 20),
        "x" * 2000,
    ]
    for seed in range(300):
        shared = (texts[seed % len(texts)],)
        value: Any = [Generator(seed).value(), {texts[0]: shared}, shared, bytearray(b"changes")]
        expected, write = describe(again(value)), CODEC._capture(value, paths.of_value)
        value[3][:] = b"has changed"
        value[1].clear()
        value.clear()
        file = io.BytesIO()
        write(file)
        assert describe(CODEC.loads(file.getvalue())) == expected, seed
