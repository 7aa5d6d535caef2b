"""Decides whether a text holds an example: its input, whole, with the expected value after it.

Spacing and commas between values, the kind of quote or bracket, and `true` for `True` do not
matter. A short input counts only in a call, or where such words as "Output" lead from it to the
expected value, so that a stray `0` or `True` holds nothing. Values that are only described in words
are not found.
"""

import ast
import contextlib
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile

from ....common.errors import InputError
from ..syntax import parse
from .pairs import IOPair

_Tokens = tuple[str, ...]
_NUMBER = r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?!\w)"
_TOKEN = re.compile(rf"({_NUMBER})|\w+|-{{1,3}}>|={{1,3}}>|==|[<>!]=|[^\s,`]")
_is_number = re.compile(_NUMBER).fullmatch
# The 1 of "Sample Input 1" or "Output #1:" is no value, and an escaped line break is a space.
_NOT_VALUES = re.compile(
    r"(?i)((?:sample|example) (?:input|output)) \d+\W*$|(input|output) (?:#\d+|\d+(?=:))"
    r"|\\[nrt]|\\"
)
_STATEMENT = re.compile(r"(?:\bassert\b|\bself\.assert|(?<=>>> )).*")
_STRING = re.compile(r"""(['"])((?:(?!\1)[^\\]|\\.)*+)\1""")
_FRACTION = re.compile(r"\d\.\d*[1-9]|\de-\d")
_IGNORED = re.compile(r"[\s,`\\]|^$")
_MAX_EXACT = 60  # characters of a string; a prompt may break a longer one over lines
_SAME = {"[": "(", "]": ")", '"': "'", "true": "True", "false": "False", "null": "None"}
_CONSTANTS = frozenset({"True", "False", "None"})
_IMPLIED_BY = {
    "assert": "True",
    "assertTrue": "True",
    "not": "False",
    "assertFalse": "False",
    "assertIsNone": "None",
}
_leads_to_result = re.compile(
    r"(?i)output|return|result|answer|expect|give|yield|print|should|==|[-=]+>|[|→➞⇒]"
).match
_ENDS_EXAMPLE = frozenset({".", "<", "<=", ">=", "≤", "≥"})  # a sentence's end, or a constraint
_MAX_GAP = 12  # tokens between two arguments, or between a short input and its result
_MAX_DISTANCE = 80  # tokens between a call or a distinctive input and its result
_DISTINCTIVE_WORDS = 4  # an input with so many words and numbers does not occur by chance
_DISTINCTIVE_CHARACTERS = 10  # nor does one with so many letters and digits


@dataclass(frozen=True)
class Pattern:
    """An example as tokens, ready to be looked for."""

    function: str
    arguments: tuple[_Tokens, ...]
    expected: _Tokens  # empty if any result will do
    distinctive: bool
    exact_strings: tuple[str, ...]  # among the arguments, with characters that tokens leave out

    @classmethod
    def of(cls, example: IOPair) -> "Pattern":
        """An expected string loses its quotes, since a text may show it as it is printed.

        Where a result that is written otherwise may pass too, such as a real number with fewer
        digits, the input with any result is enough.
        """
        arguments = tuple(filter(None, map(_tokens, example.arguments)))
        words = [token for argument in arguments for token in argument if token[-1].isalnum()]
        distinctive = (
            len(words) >= _DISTINCTIVE_WORDS or sum(map(len, words)) >= _DISTINCTIVE_CHARACTERS
        )
        strings = _STRING.findall(", ".join(example.arguments)) if example.function else []
        exact = (text for _, text in strings if len(text) <= _MAX_EXACT and _IGNORED.search(text))
        any_result = bool(arguments) and (
            not example.exact or bool(_FRACTION.search(example.expected))
        )
        return cls(
            function=example.function,
            arguments=arguments,
            expected=() if any_result else _unquoted(_tokens(example.expected)),
            distinctive=distinctive,
            exact_strings=tuple(map(_plain_quotes, exact)),
        )


class Text:
    """A prompt or a piece of feedback, indexed by its tokens."""

    def __init__(self, text: str, functions: Collection[str]) -> None:
        """`functions` are all that the tests call: an example of one says nothing of another."""
        self._functions = functions
        tokens: list[str] = []
        self._line_starts: set[int] = set()
        spellings = "\n.\n".join(dict.fromkeys([text, _STATEMENT.sub(_respelled, text)]))
        self._characters = _plain_quotes(spellings)
        for line in spellings.split("\n"):
            self._line_starts.add(len(tokens))
            tokens += _tokens(line)
        self._tokens = tuple(tokens)
        self._places: dict[str, list[int]] = {}
        for place, token in enumerate(tokens):
            self._places.setdefault(token, []).append(place)

    def holds(self, pattern: Pattern) -> bool:
        """Whether the example's input stands here, with its expected value."""
        return self._holds_tokens(pattern) and all(
            f"'{text}'" in self._characters for text in pattern.exact_strings
        )

    def _holds_tokens(self, pattern: Pattern) -> bool:
        if not pattern.arguments:
            known = pattern.function and pattern.expected
            calls = self._find((pattern.function, "(", ")")) if known else ()
            return any(self._next(pattern.expected, start + 3) is not None for start in calls)
        for start in self._find(pattern.arguments[0]):
            end = self._end_of_arguments(pattern, start)
            if end is not None and self._has_result(pattern, start, end):
                return True
        if len(pattern.arguments) == 1 and pattern.function:  # `is_happy(abc)` for 'abc'
            call = (pattern.function, "(", *_unquoted(pattern.arguments[0]), ")")
            return any(self._is_near(pattern, start + len(call) - 1) for start in self._find(call))
        return False

    def _at(self, place: int) -> str:
        return self._tokens[place] if 0 <= place < len(self._tokens) else ""

    def _starts(self, wanted: _Tokens, place: int) -> bool:
        return self._tokens[place : place + len(wanted)] == wanted

    def _find(self, wanted: _Tokens) -> Iterator[int]:
        """Where these tokens start. The search goes by the rarest of their first few."""
        places = [self._places.get(token, ()) for token in wanted[:8]]
        offset = min(range(len(places)), key=lambda index: len(places[index]))
        starts = (place - offset for place in places[offset] if place >= offset)
        return (start for start in starts if self._starts(wanted, start))

    def _next(self, wanted: _Tokens, place: int) -> int | None:
        """Where these tokens start, if they are the next value from `place` on."""
        for start in range(place, place + _MAX_GAP + 1):
            if self._starts(wanted, start):
                return start
            opens_wanted = self._at(start) == "'" and self._starts(wanted, start + 1)
            if _is_value(self._at(start)) and not opens_wanted:
                break
        return None

    def _end_of_arguments(self, pattern: Pattern, start: int) -> int | None:
        """Where the arguments end; None if they differ, or are only part of a longer input."""
        end = start + len(pattern.arguments[0])
        for argument in pattern.arguments[1:]:
            if (place := self._next(argument, end)) is None:
                return None
            end = place + len(argument)
        before = self._before_argument(start)
        previous, following = self._at(before), self._at(end)
        if not pattern.function:  # standard input runs over many lines
            return None if _is_number(previous) or _is_number(following) else end
        continues_before = _is_value(previous) or previous in (")", "}")
        continues_after = _is_value(following) or following == "{"
        in_brackets = previous == "("
        is_part = (
            (continues_before and before + 1 not in self._line_starts)
            or (continues_after and end not in self._line_starts)
            or (in_brackets and (following != ")" or self._at(before - 1) in ("(", ")")))
        )
        return None if is_part else end

    def _before_argument(self, start: int) -> int:
        """The place of what stands before an argument, and before its keyword in a call."""
        has_keyword = self._at(start - 1) == "=" and self._at(start - 3) == "("
        return start - 3 if has_keyword else start - 1

    def _has_result(self, pattern: Pattern, start: int, end: int) -> bool:
        """Whether the expected value goes with the input that lies between these places."""
        bracket = self._before_argument(start)
        called = self._at(bracket - 1) if self._at(bracket) == "(" else ""
        if called and called == pattern.function:
            return self._is_near(pattern, end) or self._is_asserted(pattern, bracket - 1, end)
        if called and called in self._functions:
            return False
        if pattern.distinctive:
            return self._is_near(pattern, end)
        if not pattern.expected:  # any value will do
            gap = [
                *takewhile(lambda token: not _is_value(token), self._tokens[end : end + _MAX_GAP])
            ]
        elif (place := self._next(pattern.expected, end)) is not None:
            gap = self._tokens[end:place]
        else:
            return False
        return any(map(_leads_to_result, gap)) and _ENDS_EXAMPLE.isdisjoint(gap)

    def _is_asserted(self, pattern: Pattern, name: int, end: int) -> bool:
        """Whether the value precedes the call, as in `3 == f(1)`, or `assert f(1)` implies it."""
        if any(
            self._starts(pattern.expected, name - gap - len(pattern.expected)) for gap in range(3)
        ):
            return self._at(name - 1) == "==" or self._at(end + 1) == ")"
        word = self._at(name - 2) if self._at(name - 1) == "(" else self._at(name - 1)
        is_compared = self._at(end + 1) in ("==", "!=", "is")
        return not is_compared and (_IMPLIED_BY.get(word),) == pattern.expected

    def _is_near(self, pattern: Pattern, end: int) -> bool:
        """Whether the expected value comes before the next example does."""
        call_is_to_come = self._at(end) != ")"  # the input was given a name first
        for place in range(end, min(end + _MAX_DISTANCE, len(self._tokens))):
            if self._starts(pattern.expected, place):
                return True
            if self._tokens[place] == pattern.function:
                if not call_is_to_come:
                    break
                call_is_to_come = False
        return False


def _tokens(text: str) -> _Tokens:
    """Numbers, words and signs, each in one spelling."""
    text = _NOT_VALUES.sub(lambda match: f"{match[1] or match[2] or ''} ", text)
    return tuple(
        sys.intern(_plain_number(match[0]) if match[1] else _SAME.get(match[0], match[0]))
        for match in _TOKEN.finditer(text)
    )


def _respelled(statement: re.Match[str]) -> str:
    """A quoted statement, spelled as the examples are: `f(([0x10]))` becomes `f([16])`."""
    with contextlib.suppress(InputError, RecursionError, ValueError):
        return ast.unparse(parse(statement[0]))
    return statement[0]


def _plain_quotes(text: str) -> str:
    """With one kind of quote, and the same letter for a line break or tab and for its escape."""
    return text.replace("\\", "").translate({ord('"'): "'", ord("\n"): "n", ord("\t"): "t"})


def _plain_number(number: str) -> str:
    """2.50 as 2.5, and 2.0 as 2."""
    return number if number.lstrip("-").isdigit() else f"{float(number):.12g}"


def _unquoted(value: _Tokens) -> _Tokens:
    return value[1:-1] if len(value) > 2 and value[0] == value[-1] == "'" else value


def _is_value(token: str) -> bool:
    return token == "'" or token in _CONSTANTS or bool(_is_number(token))
