"""What LiveCodeBench's judge gives a solution: its imports, and room for recursion and integers.

That judge also wraps a program in a function, which breaks `global`. We do so only for a program
that needs it.
"""

import ast
import builtins
import functools
import importlib
import sys
import threading
from types import CodeType
from typing import Any

from .failures import SOLUTION_FILE, Sources

RECURSION_LIMIT = 50_000
DIGIT_LIMIT = 50_000
_THREAD_STACK_BYTES = 32 << 20  # room for that much recursion
# In LiveCodeBench's order, because a later name replaces an earlier one.
_MODULES = (
    "string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random",
    "statistics", "itertools", "functools", "operator", "io", "sys", "json",
)  # fmt: skip
_VALID_IN_A_FUNCTION = ("'return' outside function", "no binding for nonlocal")
_Import = ast.Import | ast.ImportFrom


@functools.cache
def imported_names() -> dict[str, Any]:
    """The names that a solution may use without importing them."""
    names: dict[str, Any] = {}
    # `typing` comes early, so that `Counter` and `OrderedDict` are the classes and not aliases.
    for module in ("typing", *_MODULES):
        exec(f"from {module} import *", names)
    for name in vars(builtins):  # `pow` stays the one that takes a modulus
        names.pop(name, None)
    return names | {module: importlib.import_module(module) for module in _MODULES}


def prepare(namespace: dict[str, Any]) -> None:
    """Set up one case's process, and a namespace that already has the imported names."""
    namespace["stdin"] = sys.stdin  # each case has its own
    sys.setrecursionlimit(RECURSION_LIMIT)
    if sys.version_info < (3, 11):  # later versions take no C stack for a Python call
        threading.stack_size(_THREAD_STACK_BYTES)
    limit_digits(DIGIT_LIMIT)


def limit_digits(digits: int) -> None:
    """Set how long an integer may be as text. 0 lifts the limit."""
    if hasattr(sys, "set_int_max_str_digits"):  # there is no limit before Python 3.10.7
        sys.set_int_max_str_digits(digits)


def compile_program(sources: Sources) -> CodeType:
    """Compile a solution that reads standard input, as a function's body if it must be one."""
    try:
        return sources.compile_solution()
    except SyntaxError as error:
        if not error.msg.startswith(_VALID_IN_A_FUNCTION):
            raise
    return compile(_as_function(sources.solution), SOLUTION_FILE, "exec", dont_inherit=True)


def _as_function(source: str) -> ast.Module:
    """Imports stay outside, where `import *` is allowed. Line numbers do not change."""
    statements = ast.parse(source, SOLUTION_FILE).body
    imports = [node for node in statements if isinstance(node, _Import)]
    wrapper: Any = ast.parse("def __program__(): pass\n__program__()")
    wrapper.body[0].body = [node for node in statements if not isinstance(node, _Import)]
    wrapper.body[:0] = imports
    return wrapper
