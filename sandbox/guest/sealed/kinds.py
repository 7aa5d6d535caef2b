"""The kinds of plain data that cross between the judge and the answer, and the limits on them.

Each kind says how to take a value apart into other plain data, and how to put it together again.
The second half gets parts from an untrusted peer, so it calls only constructors that run no code
of the sender's and allocate no more than the message holds.
"""

import collections
import datetime
import decimal
import fractions
import functools
import itertools
import math
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

MAX_BYTES = 64 << 20  # of one message
MAX_NODES = 1 << 21  # values in one message, other than None, bool, float, text and small integers
MAX_DEPTH = 2000  # of immutable values inside one another: hashing them recurses unchecked
MAX_FIELDS = 255  # of a named tuple
MAX_NAMED_TUPLES = 256  # distinct classes in one process; each takes 0.3 ms to make


class CodecError(Exception):
    """A value is past the limits, or a message is not one that the encoder writes."""


class Value(NamedTuple):
    """An immutable kind, which is built once its parts are."""

    tag: str
    parts: Callable[[Any], Sequence[Any]]
    build: Callable[..., Any]


class Container(NamedTuple):
    """A mutable kind. It is created empty and then filled, so it can hold itself, and change."""

    tag: str
    contents: Callable[[Any], list[Any]]
    create: Callable[[list[Any]], Any]  # from the message's raw items
    fill: Callable[[Any, list[Any]], object]
    by_value: bool = False  # its contents are made afresh, so identity does not show a change


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise CodecError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def _flat(pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(pairs))


def _pairs(items: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(items[::2], items[1::2], strict=True)


def _simple(tag: str, kind: type, part_type: type, *attributes: str) -> Value:
    """A kind that its constructor builds from some of its attributes, all of one type."""
    return Value(
        tag,
        lambda value: [getattr(value, name) for name in attributes],
        lambda *parts: kind(*(_exactly(part_type, part) for part in parts)),
    )


def _time_of_day(kind: Any) -> Value:
    """A time zone arrives as its offset."""
    return Value(
        kind.__name__,
        lambda value: [kind.isoformat(value), value.fold],
        lambda text, fold: kind.fromisoformat(text).replace(fold=fold),
    )


def _mapping(tag: str, kind: type, base: Any = dict) -> Container:
    def fill(mapping: Any, items: list[Any]) -> None:
        base.clear(mapping)
        for key, value in _pairs(items):
            base.__setitem__(mapping, key, value)

    return Container(tag, lambda mapping: _flat(base.items(mapping)), lambda _: kind(), fill)


def _wrapper(kind: type, attribute: str, inner: type) -> Container:
    """A class of `collections` that keeps its data in one attribute."""
    return Container(
        kind.__name__,
        lambda wrapper: [getattr(wrapper, attribute)],
        lambda _: kind(),
        lambda wrapper, items: setattr(wrapper, attribute, _exactly(inner, *items)),
    )


def _fill_defaultdict(mapping: Any, items: list[Any]) -> None:
    mapping.default_factory = items[0]
    _DICT.fill(mapping, items[1:])


@functools.cache
def _named_tuple_class(name: str, fields: str) -> Any:
    if len(fields.replace(",", " ").split(maxsplit=MAX_FIELDS)) > MAX_FIELDS:
        raise CodecError(f"a named tuple has more than {MAX_FIELDS} fields")
    if _named_tuple_class.cache_info().currsize >= MAX_NAMED_TUPLES:
        raise CodecError(f"there are more than {MAX_NAMED_TUPLES} classes of named tuples")
    return collections.namedtuple(name, fields, rename=True)  # it accepts only plain names


def _build_named_tuple(name: str, fields: str, *items: Any) -> Any:
    return _named_tuple_class(_exactly(str, name), _exactly(str, fields))(*items)


def _numpy_type(text: str) -> Any:
    import numpy

    # A simple code only: a longer one can describe objects inside records, or large subarrays.
    if not _is_simple_code(_exactly(str, text)):
        raise CodecError("an array has an unknown type")
    return numpy.dtype(text)


def _is_simple_code(text: str) -> bool:
    size, _, unit = text[2:].partition("[")
    is_sized = text[1:2] in tuple("biufcSUMm") and size.isdecimal() and int(size) > 0
    return text == "|O" or (text[0] in "<>|" and is_sized and (not unit or unit[:-1].isalnum()))


def _array_contents(array: Any) -> list[Any]:
    array = sys.modules["numpy"].asarray(array)
    data = array.ravel().tolist() if array.dtype.hasobject else [array.tobytes().hex()]
    return [array.dtype.str, " ".join(map(str, array.shape)), *data]


def _create_array(items: list[Any]) -> Any:
    dtype, shape = _numpy_type(items[0]), [int(size) for size in items[1].split(" ", 64) if size]
    sent = len(items) - 2 if dtype.hasobject else len(items[2]) // (2 * dtype.itemsize)
    if math.prod(shape) != sent:
        raise CodecError("an array's shape does not fit its data")
    return sys.modules["numpy"].empty(shape, dtype)


def _fill_array(array: Any, items: list[Any]) -> None:
    numpy, fresh = sys.modules["numpy"], _create_array(items)
    flat = fresh.reshape(-1)
    if fresh.dtype.hasobject:
        for index, item in enumerate(items[2:]):
            flat[index] = item
    else:
        flat[:] = numpy.frombuffer(bytes.fromhex(items[2]), fresh.dtype)
    if array.size != fresh.size:
        raise CodecError("an array that both sides hold cannot change its size")
    if array.shape != fresh.shape:
        array.resize(fresh.shape, refcheck=False)
    array[...] = fresh


def _build_numpy_scalar(code: str, data: str) -> Any:
    dtype = _numpy_type(code)
    (scalar,) = sys.modules["numpy"].frombuffer(bytes.fromhex(data), dtype)
    return scalar


_DICT = _mapping("dict", dict)
_NAMED_TUPLE = Value(
    "namedtuple",
    lambda value: [type(value).__name__, " ".join(value._fields), *tuple.__iter__(value)],
    _build_named_tuple,
)
_ARRAY = Container("ndarray", _array_contents, _create_array, _fill_array, by_value=True)
_NUMPY_SCALAR = Value("numpy", lambda value: _array_contents(value)[::2], _build_numpy_scalar)
_KINDS: dict[type, Value | Container] = {
    # Numbers and text get a node only as subclasses, or as integers too long for JSON.
    int: Value("int", lambda value: [int.__format__(value, "x")], lambda text: int(text, 16)),
    float: Value("float", lambda value: [float.__float__(value)], lambda x: _exactly(float, x)),
    str: Value("str", lambda value: [str.__str__(value)], lambda text: _exactly(str, text)),
    bytes: Value("bytes", lambda value: [bytes.hex(value)], bytes.fromhex),
    complex: _simple("complex", complex, float, "real", "imag"),
    range: _simple("range", range, int, "start", "stop", "step"),
    slice: Value("slice", lambda value: [value.start, value.stop, value.step], slice),
    tuple: Value("tuple", lambda value: list(tuple.__iter__(value)), lambda *items: items),
    frozenset: Value(
        "frozenset", lambda value: list(frozenset.__iter__(value)), lambda *items: frozenset(items)
    ),
    types.EllipsisType: Value("ellipsis", lambda _: [], lambda: ...),
    types.NotImplementedType: Value("not implemented", lambda _: [], lambda: NotImplemented),
    type({}.keys()): Value("keys", list, lambda *keys: dict.fromkeys(keys).keys()),
    type({}.values()): Value("values", list, lambda *values: dict(enumerate(values)).values()),
    type({}.items()): Value("items", _flat, lambda *items: dict(_pairs(items)).items()),
    types.MappingProxyType: Value(
        "mappingproxy",
        lambda value: [dict(value)],
        lambda items: types.MappingProxyType(_exactly(dict, items)),
    ),
    fractions.Fraction: _simple("Fraction", fractions.Fraction, int, "numerator", "denominator"),
    decimal.Decimal: Value(
        "Decimal",
        lambda value: [decimal.Decimal.__str__(value)],
        lambda text: decimal.Decimal(_exactly(str, text)),
    ),
    datetime.date: _simple("date", datetime.date, int, "year", "month", "day"),
    datetime.time: _time_of_day(datetime.time),
    datetime.datetime: _time_of_day(datetime.datetime),
    datetime.timedelta: _simple(
        "timedelta", datetime.timedelta, int, "days", "seconds", "microseconds"
    ),
    collections.UserString: _simple("UserString", collections.UserString, str, "data"),
    list: Container(
        "list", list.copy, lambda _: [], lambda old, new: list.__setitem__(old, slice(None), new)
    ),
    set: Container("set", lambda items: list(set.__iter__(items)), lambda _: set(), set.__init__),
    dict: _DICT,
    bytearray: Container(
        "bytearray",
        lambda data: [bytearray.hex(data)],
        lambda _: bytearray(),
        lambda data, items: bytearray.__init__(data, bytes.fromhex(*items)),
        by_value=True,
    ),
    collections.Counter: _mapping("Counter", collections.Counter),
    collections.OrderedDict: _mapping(
        "OrderedDict", collections.OrderedDict, base=collections.OrderedDict
    ),
    collections.defaultdict: Container(
        "defaultdict",
        lambda mapping: [mapping.default_factory, *_DICT.contents(mapping)],
        lambda _: collections.defaultdict(),
        _fill_defaultdict,
    ),
    collections.deque: Container(
        "deque",
        lambda queue: [queue.maxlen, *collections.deque.__iter__(queue)],
        lambda _: collections.deque(),
        lambda queue, items: collections.deque.__init__(queue, items[1:], items[0]),
    ),
    collections.ChainMap: _wrapper(collections.ChainMap, "maps", list),
    collections.UserDict: _wrapper(collections.UserDict, "data", dict),
    collections.UserList: _wrapper(collections.UserList, "data", list),
}
BY_TAG = {kind.tag: kind for kind in (*_KINDS.values(), _NAMED_TUPLE, _ARRAY, _NUMPY_SCALAR)}
# Classes that cross by name, as in `defaultdict(list)`.
PLAIN_TYPES = {kind.__name__: kind for kind in (*_KINDS, bool, type(None))}
exact_kind = _KINDS.get


def inherited_kind(value: Any) -> Value | Container | None:
    """The kind of a value whose own class is not in the table; None if it is not plain data."""
    cls, numpy = type(value), sys.modules.get("numpy")
    if numpy and issubclass(cls, (numpy.ndarray, numpy.generic)):
        if not _is_simple_code(numpy.asarray(value).dtype.str):
            return None
        return _ARRAY if issubclass(cls, numpy.ndarray) else _NUMPY_SCALAR
    if issubclass(cls, tuple) and isinstance(getattr(cls, "_fields", None), tuple):
        return _NAMED_TUPLE
    return next(filter(None, map(_KINDS.get, cls.__mro__)), None)


def record_kind(cls: type) -> Container:
    """Instances of a class that the prompt gives, such as `ListNode`, cross as their attributes."""

    def contents(record: Any) -> list[Any]:
        slots = (name for base in type(record).__mro__ for name in vars(base).get("__slots__", ()))
        in_slots = {name: getattr(record, name) for name in slots if hasattr(record, name)}
        return _flat({**in_slots, **getattr(record, "__dict__", {})}.items())

    def fill(record: Any, items: list[Any]) -> None:
        getattr(record, "__dict__", {}).clear()
        for name, value in _pairs(items):
            # The sender may set data, but not put its own method in place of the class's.
            if not name.startswith("__") and not callable(getattr(type(record), name, None)):
                object.__setattr__(record, name, value)

    return Container(f"record {cls.__name__}", contents, lambda _: object.__new__(cls), fill)
