"""Reads what a suite's tests give the solution and what they expect back, without running them."""

from .example import RAISE, TOO_LARGE, Example
from .matching import Pattern, Text
from .reading import MAX_CASE_CHARACTERS, SuiteExamples, examples_of

__all__ = [
    "MAX_CASE_CHARACTERS",
    "RAISE",
    "TOO_LARGE",
    "Example",
    "Pattern",
    "SuiteExamples",
    "Text",
    "examples_of",
]
