"""Judges a program's output against the expected one. This runs on the host, out of the program's reach."""

import json
import math
from typing import Any

from .job import MAX_OUTPUT, Failure, Output
from .suite import Case, Suite


def check_output(suite: Suite, case: Case, output: Output) -> Failure | None:
    given = f"{'Arguments' if suite.function else 'Input'}: {_excerpt(case.input)}"
    if len(output.stdout) > MAX_OUTPUT:
        return Failure("output", f"{given}\nIt printed more than {MAX_OUTPUT >> 20} MiB.")
    try:
        notes = dict(json.loads(output.notes))
    except (ValueError, TypeError, RecursionError):
        notes = {}
    if "reason" in notes:
        return Failure(
            str(notes["reason"]), f"{given}\n{notes.get('message')}", str(notes.get("module"))
        )
    if output.exit_code or (suite.function and "returned" not in notes):
        return Failure("exited", f"{given}\nIt ended with exit code {output.exit_code}.")
    if suite.function:
        same = _same_value(notes["returned"], json.loads(case.output), suite.tolerance)
        got = json.dumps(notes["returned"])
    else:
        same, got = _same_text(output.stdout, case.output, suite.tolerance), output.stdout
    return (
        None
        if same
        else Failure(
            "wrong_answer", f"{given}\nExpected: {_excerpt(case.output)}\nGot: {_excerpt(got)}"
        )
    )


def _excerpt(text: str) -> str:
    return repr(text[:300]) + ("..." if len(text) > 300 else "")


def _same_text(got: str, expected: str, tolerance: float) -> bool:
    """Every line must match, but for white space at its end and blank lines at the very end."""
    lines = [[line.rstrip() for line in text.rstrip().split("\n")] for text in (got, expected)]
    if lines[0] == lines[1] or not tolerance:
        return lines[0] == lines[1]
    return _same_value(
        *([[_number(word) for word in line.split()] for line in side] for side in lines),
        tolerance=tolerance,
    )


def _number(word: str) -> float | str:
    try:
        return float(word)
    except ValueError:
        return word


def _same_value(got: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(got, list) and isinstance(expected, list):
        pairs = zip(got, expected, strict=False)
        return len(got) == len(expected) and all(
            _same_value(left, right, tolerance) for left, right in pairs
        )
    if tolerance and isinstance(expected, float) and isinstance(got, float):
        return math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance)
    return got == expected
