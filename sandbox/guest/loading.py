"""Makes the modules that a solution and its tests run in, the same way however they are judged."""

import builtins
import contextlib
import importlib
import io
import os
import random
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

_MAX_OUTPUT = 1 << 20
_WORD = re.compile(r"\w+")
_MODULES = {name: name for name in (*sys.stdlib_module_names, "numpy", "pandas", "pytest")}
_MODULES.update(np="numpy", pd="pandas")


class _Bytes(io.BytesIO):
    """What lies under a `Sink`. It stays open, since a script may wrap it anew."""

    def __init__(self, descriptor: int, forward: Callable[[bytes], None] | None) -> None:
        super().__init__()
        self._descriptor, self._forward = descriptor, forward
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"

    def write(self, data: Any) -> int:
        if self._forward:
            self._forward(bytes(data))
        elif self.tell() < _MAX_OUTPUT:
            super().write(data)
        return len(data)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        pass


class Sink(io.TextIOWrapper):
    """Takes the place of standard output or error, with `reconfigure`, `buffer` and all.

    It keeps the start of what is written, or hands it all to `forward`.
    """

    def __init__(self, descriptor: int, forward: Callable[[bytes], None] | None = None) -> None:
        self._bytes = _Bytes(descriptor, forward)
        super().__init__(self._bytes, "utf-8", "surrogatepass", newline="", write_through=True)

    def getvalue(self) -> str:
        """What was kept."""
        return self._bytes.getvalue().decode(errors="replace")


def silence() -> None:
    """Put sinks in the place of standard output and error."""
    sys.stdout, sys.stderr = Sink(1), Sink(2)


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


def asked_names(job: dict[str, Any]) -> set[str]:
    """The globals that the task asks for. An entry point may be `Solution().solve`, say."""
    return {_WORD.findall(name)[0] for name in job["provided"] if name}


def module_used_as(name: str, tests: str) -> ModuleType | None:
    """Tests may use `math.isclose` and leave the import to the answer. This is the real module."""
    if name in _MODULES and re.search(rf"(?<![\w.]){name}\.\w", tests):
        with contextlib.suppress(ImportError):
            return importlib.import_module(_MODULES[name])
    return None


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of each function and class in it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


def names_in(code: CodeType) -> Iterator[str]:
    """Every global or attribute that this code names."""
    for inner in codes_in(code):
        yield from inner.co_names
