"""Reads what a suite's tests give the solution and what they expect back, without running them."""

from .example import Example
from .matching import Pattern, Text
from .reading import SuiteExamples, examples_of

__all__ = ["Example", "Pattern", "SuiteExamples", "Text", "examples_of"]
