"""Makes the modules that a solution and its tests run in, the same way however they are judged."""

import builtins
import io
import os
import random
import sys
from types import ModuleType

_MAX_OUTPUT = 1 << 20


class Sink(io.StringIO):
    """Takes the place of standard output, and stops growing."""

    def write(self, text: str) -> int:
        """Keep the text, unless there is enough already."""
        return super().write(text) if self.tell() < _MAX_OUTPUT else len(text)


def seed(number: int) -> None:
    """Seed `random`, and numpy if it is loaded, so that siblings meet the same luck."""
    random.seed(number)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(number)


def new_module(name: str) -> ModuleType:
    """An empty module that can be imported by this name."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__builtins__=builtins, __file__=f"{name}.py")
    return module


def solution_module(name: str, source: str | None) -> ModuleType:
    """The solution's module, with `source` as its file. Without a name it is the tests' too."""
    if not name:  # as BigCodeBench runs them
        module = new_module("__test__")
        vars(module).update(sys=sys, os=os, environ=os.environ)
        return module
    if source is not None:
        with open(f"{name}.py", "w", encoding="utf-8") as file:
            file.write(source)
    return new_module(name)
