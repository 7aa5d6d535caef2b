"""Compares a program's output with the expected one, on the host and out of the program's reach.

The rules are LiveCodeBench's, and a task may add a tolerance. Memory follows the size of the
expected output, whatever the program printed.
"""

import decimal
import json
import re
from decimal import Decimal
from typing import Any

from .job import MAX_OUTPUT, Failure, Output
from .suite import Case, ProgramSuite

_RETURNED = '{"returned": '
_INTEGER = re.compile(r"[+-]?[\d_]+")
_EXCERPT = 300
# Nothing overflows and nothing raises: what is not a number reads as NaN, which equals nothing.
_ARITHMETIC = decimal.Context(Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])


def check_output(suite: ProgramSuite, case: Case, output: Output) -> Failure | None:
    """None if the program ended well and gave the expected output, else what went wrong."""
    if failure := check_ending(suite, case, output):
        return failure
    got = result_of(suite, output)
    same = same_json if suite.function else same_text
    if same(got, case.output, suite.tolerance):
        return None
    account = f"Expected: {excerpt(case.output)}\nGot: {excerpt(got)}"
    return case_failure(suite, case, "wrong_answer", account)


def check_ending(suite: ProgramSuite, case: Case, output: Output) -> Failure | None:
    """None if the program ended well, so that it has a result to judge."""
    limit = output_limit(case)
    for text, verb in ((output.stdout, "printed"), (output.notes, "returned")):
        if len(text) > limit:
            return case_failure(suite, case, "output", f"It {verb} more than {limit >> 20} MiB.")
    returned = output.notes.startswith(_RETURNED)
    if not returned and "reason" in (notes := _read_notes(output.notes)):
        message, module = str(notes.get("message")), str(notes.get("module"))
        return case_failure(suite, case, str(notes["reason"]), message, module)
    if output.exit_code or (suite.function and not returned):
        return case_failure(suite, case, "exited", f"It ended with exit code {output.exit_code}.")
    return None


def output_limit(case: Case) -> int:
    """Bytes that a case may print or return. A right answer always fits, in any spelling."""
    return max(MAX_OUTPUT, (4 * len(case.output) >> 20) << 20)


def result_of(suite: ProgramSuite, output: Output) -> str:
    """What a program printed, or the JSON of what its function returned."""
    return output.notes[len(_RETURNED) : -1] if suite.function else output.stdout


def case_failure(
    suite: ProgramSuite, case: Case, reason: str, text: str, module: str = ""
) -> Failure:
    """A failure whose message begins with the case's input."""
    given = f"{'Arguments' if suite.function else 'Input'}: {excerpt(case.input)}"
    return Failure(reason, f"{given}\n{text}", module)


def excerpt(text: str) -> str:
    """The start of a text, quoted for feedback."""
    return repr(text[:_EXCERPT]) + ("..." if len(text) > _EXCERPT else "")


def same_text(got: str, expected: str, tolerance: float = 0.0) -> bool:
    """Line by line, but for white space around each line and blank lines around the whole."""
    got, expected = got.strip(), expected.strip()
    if got == expected:
        return True
    if got.count("\n") != expected.count("\n"):
        return False
    pairs = zip(got.split("\n"), expected.split("\n"), strict=True)
    return all(_same_line(left.strip(), right.strip(), tolerance) for left, right in pairs)


def same_json(got: str, expected: str, tolerance: float = 0.0) -> bool:
    """Whether two JSON texts hold equal values. The tolerance holds at any depth."""
    if got == expected:
        return True
    # Equal values have equal structure, so a far larger result is refused without being built.
    if _count_containers(got) > _count_containers(expected) + expected.count("\\u"):
        return False
    try:
        # Decimal reads an integer of any length, in linear time.
        values = [json.loads(text, parse_int=Decimal) for text in (got, expected)]
        return _same_value(values[0], values[1], tolerance)
    except (ValueError, RecursionError):
        return False


def _count_containers(text: str) -> int:
    return sum(map(text.count, "[{,"))


def _read_notes(text: str) -> dict[str, Any]:
    """The program could write to this file too, so anything may be in it."""
    try:
        return dict(json.loads(text)) if len(text) < 1 << 18 else {}
    except (ValueError, TypeError, RecursionError):
        return {}


def _same_line(got: str, expected: str, tolerance: float) -> bool:
    """A line of numbers compares as decimals. With a tolerance, so do numbers among words."""
    if got == expected:
        return True
    expected_words = expected.split()
    words = got.split(maxsplit=len(expected_words))
    return len(words) == len(expected_words) and all(
        _same_word(left, right, tolerance)
        for left, right in zip(words, expected_words, strict=True)
    )


def _same_word(got: str, expected: str, tolerance: float) -> bool:
    if tolerance and got == expected:
        return True
    if _INTEGER.fullmatch(got) and _INTEGER.fullmatch(expected):
        tolerance = 0.0
    return _close(Decimal(got, _ARITHMETIC), Decimal(expected, _ARITHMETIC), tolerance)


def _same_value(got: Any, expected: Any, tolerance: float) -> bool:
    if got == expected or not tolerance:
        return got == expected
    if isinstance(got, list) and isinstance(expected, list):
        return len(got) == len(expected) and all(
            _same_value(left, right, tolerance) for left, right in zip(got, expected, strict=True)
        )
    if isinstance(got, dict) and isinstance(expected, dict):
        return got.keys() == expected.keys() and all(
            _same_value(got[key], expected[key], tolerance) for key in expected
        )
    if isinstance(got, float | Decimal) and isinstance(expected, float | Decimal):
        both_integers = isinstance(got, Decimal) and isinstance(expected, Decimal)
        return not both_integers and _close(Decimal(got), Decimal(expected), tolerance)
    return False


def _close(got: Decimal, expected: Decimal, tolerance: float) -> bool:
    """Equal, or within the tolerance as an absolute or a relative error."""
    if got.is_nan() or expected.is_nan():
        return False
    if not (tolerance and got.is_finite() and expected.is_finite()):
        return got == expected
    error = _ARITHMETIC.subtract(got, expected).copy_abs()
    scale = max(Decimal(1), got.copy_abs(), expected.copy_abs())
    return error <= _ARITHMETIC.multiply(Decimal(repr(tolerance)), scale)
