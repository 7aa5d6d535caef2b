"""Makes values that look like what a test expects, and are not it."""

import contextlib
import datetime
from collections.abc import Iterator
from itertools import islice
from typing import Any

_MAX_SAMPLES = 12
_MAX_ITEMS = 1000
_MAX_DEPTH = 10
_COLLECTIONS = (list, tuple, set, frozenset)


def samples_of(operands: list[Any]) -> list[Any]:
    """The operands and their first parts, outermost first."""
    samples = list(operands)
    for value in samples:
        room = max(0, _MAX_SAMPLES - len(samples))
        if type(value) is dict:
            samples += islice(value.values(), min(room, 3))
        elif type(value) in _COLLECTIONS:
            samples += islice(value, min(room, 3))
    return samples


def pairs_like(samples: list[Any]) -> Iterator[tuple[Any, Any]]:
    """For each sample, two values of its type and shape that differ from it and from each other."""
    for sample in samples:
        with contextlib.suppress(Exception):  # there is no way to vary it
            first, second = (_varied(sample, step, _MAX_DEPTH) for step in (1, 2))
            if repr(first) != repr(second):
                yield first, second


def _varied(value: Any, step: int, depth: int) -> Any:
    if value is None or isinstance(value, bool | type) or not depth:
        return value
    if isinstance(value, int | float):
        return value + step * max(1, abs(value) // 2)
    if isinstance(value, str):
        return _varied_text(value, step)
    if isinstance(value, bytes):
        return _varied_text(value.decode("latin-1"), step).encode("latin-1")
    if isinstance(value, datetime.date | datetime.timedelta):
        return value + datetime.timedelta(days=400 * step)
    if isinstance(value, dict):
        items = islice(value.items(), _MAX_ITEMS)
        varied = {key: _varied(item, step, depth - 1) for key, item in items} or {"key": step}
        return varied if type(value) is dict else type(value)(varied)
    if isinstance(value, _COLLECTIONS):
        varied = [_varied(item, step, depth - 1) for item in islice(value, _MAX_ITEMS)] or [step]
        return next(kind for kind in _COLLECTIONS if isinstance(value, kind))(varied)
    if type(value).__module__.partition(".")[0] not in ("numpy", "pandas", "decimal", "fractions"):
        return value
    try:
        return value + step
    except TypeError:  # a table with text in it
        return value[step:]


def _varied_text(text: str, step: int) -> str:
    """Change the first letter or digit into another of its kind."""
    for index, character in enumerate(text):
        for alphabet in ("0123456789", "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"):
            if character in alphabet:
                other = alphabet[(alphabet.index(character) + step) % len(alphabet)]
                return text[:index] + other + text[index + 1 :]
    return text + "ab"[step - 1]
