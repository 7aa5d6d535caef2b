"""Finds the program among a reply's blocks, for tasks that read standard input."""

import ast
import re
from collections.abc import Sequence

from ..sandbox.syntax import Definition
from .candidates import Candidate
from .code_names import module_of, mutated_names, read_names

_READS_INPUT = re.compile(r"\binput\(|\bstdin\b|\bopen\(0|\bfileinput\b")
_WRITES_OUTPUT = re.compile(r"\bprint\b|\bstdout\b|\bwrite(?:lines)?\(")
_WRITERS = {"print", "stdout", "write", "writelines"}
_MAX_PARTS = 16


def reads_input(block: Candidate) -> bool:
    """Whether it mentions standard input. It need not be valid Python."""
    return bool(_READS_INPUT.search(block.text))


def program_in(blocks: Sequence[Candidate]) -> list[Candidate]:
    """The parts of the last program that reads and prints, in the order in which they run.

    It is empty if there is none. A broken last program is still the answer.
    """
    found: list[Candidate] = []
    parts: list[Candidate] = []  # since the last program: none of them is one by itself
    for block in blocks:
        if block.tree is None:
            is_code = not block.text.startswith((">>>", "$ "))
            if block.closed and is_code and _reads_and_prints(block):
                found, parts = [block], []
        elif _is_program(program := _with_what_it_needs(block, parts)):
            # Alone, a line such as `print(solve(input()))` may only quote the program before it.
            if not found or not _lacks(program) & {name for part in found for name in part.binds}:
                found, parts = program, []
        else:
            parts = [*parts[-_MAX_PARTS:], block]
    helpers = [part for part in parts if part.binds & _lacks(found) and not _prints([part])]
    return [*helpers, *found]


def _reads_and_prints(block: Candidate) -> bool:
    return reads_input(block) and bool(_WRITES_OUTPUT.search(block.text))


def _is_program(parts: Sequence[Candidate]) -> bool:
    return any(map(reads_input, parts)) and _prints(parts)


def _with_what_it_needs(last: Candidate, earlier: Sequence[Candidate]) -> list[Candidate]:
    """The block, after the earlier ones that define or fill what it uses."""
    parts, missing = [last], set(last.lacks)
    for block in reversed(earlier):
        changed = block.lacks & {name for item in _steps([block]) for name in mutated_names(item)}
        fills_data = bool(missing & changed) and not _prints([block])
        if missing & block.binds or fills_data:
            parts.insert(0, block)
            missing = (missing - block.binds) | (block.lacks - last.binds) | (missing & block.lacks)
    return parts


def _lacks(parts: Sequence[Candidate]) -> set[str]:
    used = {name for part in parts for name in part.lacks}
    return used - {name for part in parts for name in part.binds}


def _statements(parts: Sequence[Candidate]) -> list[ast.stmt]:
    return [statement for part in parts if part.tree for statement in part.tree.body]


def _steps(parts: Sequence[Candidate]) -> list[ast.stmt]:
    """The statements that run at once, unlike the bodies of functions."""
    return [item for item in _statements(parts) if not isinstance(item, Definition)]


def _prints(parts: Sequence[Candidate]) -> bool:
    """Whether running them may print, in a statement of theirs or in a function that one calls."""
    unreached = {item.name: item for item in _statements(parts) if isinstance(item, Definition)}
    reached: list[ast.AST] = [module_of(_steps(parts))]
    while reached:
        code = reached.pop()
        names = read_names(code)
        attributes = {node.attr for node in ast.walk(code) if isinstance(node, ast.Attribute)}
        if _WRITERS & (names | attributes):
            return True
        reached += [unreached.pop(name) for name in names if name in unreached]
    return False
