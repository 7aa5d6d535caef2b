"""One task, from a prompt and its tests as a user has them at hand: as text, or in files."""

import ast
import builtins
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import read_text
from ..common.records import make_record
from .analysis import syntax
from .fields import nested
from .formats import plain, read_as
from .suites import defined_names
from .task import Task

TextOrFile = str | os.PathLike[str]
_MEANT_AS_A_FILE = re.compile(r"\S+\.(md|txt|rst|py|json)|[.~]*/\S+", re.IGNORECASE)


def single_task(
    prompt: TextOrFile, tests: TextOrFile, module: str = "solution", entry_point: Sequence[str] = ()
) -> Task:
    """One task, from a prompt and its tests.

    Args:
        prompt: What to write, as text or a file.
        tests: As text or a file: Python, or a JSON list of inputs and outputs.
        module: The name by which the tests may import the answer.
        entry_point: What the answer must define, where the tests do not show that.

    Example:
        ```python
        task = single_task("Write add(a, b).", "assert add(1, 2) == 3")
        ```
    """
    asked, _ = _text_of(prompt, "the prompt")
    source, path = _text_of(tests, "the tests")
    where = str(path or "the tests")
    row: dict[str, Any] = {"task_id": "task", "prompt": asked, "test": source, "module": module}
    if isinstance(nested(source), str):
        try:
            row["entry_point"] = list(entry_point) or _wanted_names(asked, source, module)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    elif entry_point:
        row["fn_name"] = entry_point[0]
    task = read_as(plain.FORMAT, make_record(row, where))
    # Without a preamble, the code that passes is the code that the user gets.
    return replace(task, preamble="", origin=str(path.absolute()) if path else "")


def _text_of(given: TextOrFile, what: str) -> tuple[str, Path | None]:
    """The text, and its file. A mistyped path is an error, and not a prompt."""
    name = os.path.expanduser(given)
    path = Path(name)
    is_text = isinstance(given, str) and not (
        os.path.exists(name) or _MEANT_AS_A_FILE.fullmatch(given)
    )
    text = str(given) if is_text else read_text(path)
    if not text.strip():
        raise InputError(f"{what if is_text else path}: there is no text")
    return text, None if is_text else path


def _wanted_names(prompt: str, source: str, module: str) -> list[str]:
    """What the tests take from the answer. A prompt that is code may name it too."""
    tree = syntax.parse(source)
    imports = (node for node in syntax.statements_in(tree) if isinstance(node, ast.ImportFrom))
    imported = {alias.name for node in imports if node.module == module for alias in node.names}
    free = syntax.read_names(tree) - syntax.all_bound_names(tree.body) - set(dir(builtins))
    declared = defined_names(prompt)
    # A name may also come from another module's `import *`, so the prompt must mention it.
    wanted = imported - {"*"} | free & set(re.findall(r"\w+", prompt))
    return sorted(wanted, key=lambda name: (name not in declared, name)) or list(declared[-1:])
