"""The codec of sealed values: what goes in comes out exactly, and no message can do more."""

import collections
import datetime
import decimal
import enum
import fractions
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from murphy.sandbox.guest.sealed import codec, kinds
from murphy.sandbox.guest.sealed.aliases import BUDGET
from murphy.sandbox.guest.sealed.codec import Codec
from murphy.sandbox.guest.sealed.kinds import CodecError

Point = collections.namedtuple("Point", "x y")
TEXT = st.text(st.characters() | st.sampled_from("\ud83d\ude00\0"), max_size=5)
ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(10**400), 10**400),
    st.floats(),
    st.complex_numbers(),
    TEXT,
    st.binary(max_size=5),
    st.fractions(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.timedeltas(),
    st.builds(range, st.integers(), st.integers()),
)
KEYS = st.recursive(ATOMS, lambda inner: st.tuples(inner, inner), max_leaves=3)
DTYPES = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.floating_dtypes(),
    arrays.complex_number_dtypes(),
    arrays.unicode_string_dtypes(),
    arrays.datetime64_dtypes(),
)
NUMPY = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))


def containers(inner):
    lists, dicts = st.lists(inner, max_size=12), st.dictionaries(KEYS, inner, max_size=3)
    return st.one_of(
        *(lists.map(kind) for kind in (list, tuple, collections.deque, collections.UserList)),
        *(dicts.map(kind) for kind in (dict, collections.OrderedDict, collections.ChainMap)),
        dicts.map(lambda items: collections.defaultdict(None, items)),
        st.lists(KEYS, max_size=4).map(collections.Counter),
        st.sets(KEYS, max_size=4),
        st.frozensets(KEYS, max_size=4),
        st.builds(Point, inner, inner),
    )


VALUES = st.recursive(ATOMS | NUMPY | st.binary().map(bytearray), containers, max_leaves=12)
TAGS = st.sampled_from([*kinds.BY_TAG, "same", "handle"])
ITEMS = st.lists(
    st.one_of(
        st.none(),
        st.integers(-3, 3),
        st.floats(),
        st.sampled_from(["", "00", "1", "2 2", "<i8", "|O", "<U0", "O,O", "x y", "2020-01-01"]),
        st.lists(st.integers(-2, 5), max_size=2),
        st.just({}),
    ),
    max_size=4,
)
NODES = st.lists(st.tuples(TAGS, st.sampled_from([0, 0, 1, 2, 3, 5]), ITEMS), max_size=5)


def portrait(value):
    """A value's exact types and contents, as something that `==` compares strictly."""
    name = type(value).__name__
    if isinstance(value, np.ndarray | np.generic):
        return name, value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, set | frozenset):
        return name, sorted(map(repr, map(portrait, value)))
    if isinstance(value, dict | collections.ChainMap):
        return name, [(portrait(key), portrait(item)) for key, item in dict(value).items()]
    if isinstance(value, list | tuple | collections.deque | collections.UserList):
        return name, list(map(portrait, value))
    return name, repr(value)


def cross(*values):
    return Codec(parity=0).decode(Codec(parity=1).encode(values))


def message(fields, nodes):
    return json.dumps([fields, nodes, []]).encode()


def is_plain(value, seen):
    if id(value) in seen or value is None or type(value) is bool:
        return True
    seen[id(value)] = value
    kind = kinds.exact_kind(type(value)) or kinds.inherited_kind(value)
    if isinstance(value, str | int | float):
        return kind is not None
    parts = kind.contents(value) if isinstance(kind, kinds.Container) else kind.parts(value)
    return all(is_plain(part, seen) for part in parts)


@settings(max_examples=200)
@given(VALUES)
def test_a_value_arrives_with_its_exact_types(value):
    assert portrait(cross(value)[0]) == portrait(value)


@given(NUMPY.filter(lambda array: array.size).map(lambda array: array.flat[0]))
def test_a_numpy_scalar_keeps_its_type(value):
    (copy,) = cross(value)
    assert (type(copy), repr(copy)) == (type(value), repr(value))


@settings(max_examples=400)
@given(ITEMS, NODES)
def test_any_table_gives_plain_data_or_a_refusal(fields, nodes):
    try:
        values = Codec(parity=0).decode(message(fields, nodes))
    except CodecError:
        return
    assert is_plain(values, {})


@settings(max_examples=200)
@given(VALUES, st.data())
def test_a_damaged_message_gives_plain_data_or_a_refusal(value, data):
    whole = Codec(parity=1).encode([value])
    cut = data.draw(st.integers(0, len(whole) - 1))
    damaged = whole[:cut] + data.draw(st.binary(max_size=2) | st.just(b"9")) + whole[cut + 1 :]
    try:
        values = Codec(parity=0).decode(damaged)
    except CodecError:
        return
    assert is_plain(values, {})


@pytest.mark.parametrize(
    "value",
    [
        7,
        2.5,
        1j,
        "a",
        b"a",
        [1],
        (1,),
        {1},
        frozenset({1}),
        {1: 2},
        bytearray(b"a"),
        decimal.Decimal(1),
        fractions.Fraction(1, 3),
        collections.deque([1], 4),
        collections.OrderedDict(a=1),
        collections.Counter("aab"),
        collections.UserString("a"),
    ],
    ids=repr,
)
def test_a_subclass_arrives_as_its_base_type(value):
    always_equal = type("Sly", (type(value),), {"__eq__": lambda *_: True, "__hash__": None})
    (copy,) = cross(always_equal(value))
    assert (type(copy), copy) == (type(value), value)


def test_the_rarer_kinds_cross():
    level = enum.IntEnum("Level", "LOW")
    values = [{1: 2}.keys(), {1: [2]}.items(), slice(1, None), ..., 10**5000, [10**5000] * 9]
    values += [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)]
    assert cross(*values) == values
    member, queue, objects = cross(level.LOW, collections.deque([1], 3), np.array([[1], None], "O"))
    assert (type(member), queue.maxlen, objects.tolist()) == (int, 3, [[1], None])


@pytest.mark.slow
def test_shared_parts_cycles_and_long_chains_keep_their_shape():
    row, loop, chain = [0], [], []
    loop.append((loop,))
    for _ in range(50_000):
        chain = [chain]
    rows, loop_copy, chain_copy = cross([row, row, [0]], loop, chain)
    assert rows[0] is rows[1] is not rows[2]
    assert loop_copy[0][0] is loop_copy
    length = 0
    while chain_copy:
        (chain_copy,), length = chain_copy, length + 1
    assert length == 50_000


def test_a_container_that_both_hold_stays_the_same_until_one_lets_go():
    judge, answer = Codec(parity=0), Codec(parity=1)

    def send(sender, receiver, *values, everything=True):
        changed = sender.aliases.changed(everything, trim=not everything)
        return receiver.decode(sender.encode(values, changed))

    mine, large = {"a": [1], "b": np.zeros(2)}, list(range(BUDGET))
    theirs, their_large = send(judge, answer, mine, large)
    theirs["a"].append(2)
    theirs["b"] += 1
    their_large.reverse()
    assert send(answer, judge, theirs["a"])[0] is mine["a"]
    assert (mine["a"], mine["b"].tolist(), large[0]) == ([1, 2], [1, 1], BUDGET - 1)
    mine["a"].clear()
    large.clear()
    send(judge, answer, everything=False)
    assert (theirs["a"], len(their_large)) == ([], BUDGET)
    del theirs
    send(answer, judge)
    assert judge.aliases.by_key == answer.aliases.by_key == {}


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([["tuple", 0, [[index + 1], [index + 1]]] for index in range(99)], "used twice"),
        ([["tuple", 0, [[index + 1]]] for index in range(kinds.MAX_DEPTH)], "nested more than"),
        ([["tuple", 0, [[0]]]], "before it is built"),
        ([["ndarray", 1, ["<f8", "100000 100000", ""]]], "does not fit"),
        ([["ndarray", 1, ["<U0", "100000 100000", ""]]], "unknown type"),
        ([["ndarray", 1, ["(99999,99999)f8", "", ""]]], "unknown type"),
        ([["numpy", 0, ["|O", "4141414141414141"]]], "malformed"),
        ([["bytearray", 1, [10**10]]], "malformed"),
        ([["Fraction", 0, ["1e999999999"]]], "expected int"),
        ([["namedtuple", 0, ["P", "a\t" * 9999]]], "fields"),
        ([["namedtuple", 0, ["P=print(1)", "a", 1]]], "malformed"),
        ([["list", 2, []]], "unknown tag or key"),
        ([["list", 1, [[1]]], ["set", 1, []]], "changed its type"),
        ([["pickle", 0, ["cos\nsystem\n"]]], "unknown tag"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_message_cannot_ask_for_much(nodes, cause):
    hostile = message([[0]], [*nodes, ["tuple", 0, []]])
    tracemalloc.start()
    try:
        with pytest.raises(CodecError, match=cause):
            Codec(parity=0).decode(hostile)
        assert tracemalloc.get_traced_memory()[1] < 100 * len(hostile) + 100_000
    finally:
        tracemalloc.stop()


def test_the_limits_on_size_hold_on_both_sides(monkeypatch):
    long, many = "x" * 2000, [(number,) for number in range(50)]
    too_long, too_many = (Codec(parity=1).encode([value]) for value in (long, many))
    monkeypatch.setattr(codec, "MAX_BYTES", 1500)
    monkeypatch.setattr(codec, "MAX_NODES", 20)
    sender = Codec(parity=1)
    for value, written, cause in ((long, too_long, "MiB"), (many, too_many, "parts")):
        with pytest.raises(CodecError, match=cause):
            sender.encode([[value]])
        with pytest.raises(CodecError, match=cause):
            Codec(parity=0).decode(written)
    assert not sender.aliases.by_key
    with pytest.raises(CodecError, match="malformed"):
        Codec(parity=0).decode(b"[" * 1400)
