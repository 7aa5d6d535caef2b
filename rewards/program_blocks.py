"""Finds the program among a reply's blocks, for tasks that read standard input."""

import ast
import re
from collections.abc import Sequence

from ..tasks.analysis.syntax import Definition
from .candidates import Candidate
from .code_blocks import Block
from .code_names import Declaration

_READS_INPUT = re.compile(r"\binput\(|\bstdin\b|\bopen\(0|\bfileinput\b")
_WRITES_OUTPUT = re.compile(r"\b(?:print|write|writelines)\(")
_TRANSCRIPT = re.compile(r"\s*(?:\$|>>>|echo|cat|python3?) ")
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
    parts: list[Candidate] = []  # what a later block may build on
    for block in blocks:
        if block.tree is None:
            if block.closed and _looks_like_program(block):
                found, parts = [block], []
            continue
        program = _with_what_it_needs(block, parts)
        # A line such as `print(n + int(input()))` needs the steps of the program that it is from.
        is_fragment = any(_lacks(program) & part.binds for part in found)
        if any(map(reads_input, program)) and _prints(program) and not is_fragment:
            found, parts = program, [_definitions_of(part) for part in program]
            continue
        if reads_input(block) and not block.is_outline(()):
            found = [_with_functions_replaced(part, block) for part in found]
        parts = [*parts[-_MAX_PARTS:], _definitions_of(block) if _prints([block]) else block]
    missing = _lacks(found)
    return [*(part for part in parts if part.binds & missing), *found]


def _looks_like_program(block: Candidate) -> bool:
    prints = bool(_WRITES_OUTPUT.search(block.text))
    return prints and reads_input(block) and not _TRANSCRIPT.match(block.text)


def _with_what_it_needs(last: Candidate, earlier: Sequence[Candidate]) -> list[Candidate]:
    """The block, after the earlier ones that define or fill what it uses."""
    parts, missing = [last], last.lacks
    for block in reversed(earlier):
        if missing & (block.binds | block.changes):
            parts.insert(0, block)
            missing = (missing - block.binds) | block.lacks
    return parts


def _lacks(parts: Sequence[Candidate]) -> set[str]:
    used = {name for part in parts for name in part.lacks}
    return used - {name for part in parts for name in part.binds}


def _prints(parts: Sequence[Candidate]) -> bool:
    """Whether running them may print, in a statement of theirs or in a function that one calls."""
    unreached = {name: words for part in parts for name, words in part.words.items() if name}
    reached = [part.words[""] for part in parts]
    while reached:
        words = reached.pop()
        if _WRITERS & words:
            return True
        reached += [unreached.pop(name) for name in words if name in unreached]
    return False


def _definitions_of(block: Candidate) -> Candidate:
    """Its imports, functions and constants, without the statements that do something."""
    lines = block.text.split("\n")
    left_out: set[int] = set()
    for statement in block.statements:
        calls = any(isinstance(node, ast.Call) for node in ast.walk(statement))
        is_constant = isinstance(statement, ast.Assign) and not calls
        if not (is_constant or isinstance(statement, Declaration)):
            left_out.update(range(statement.lineno - 1, statement.end_lineno or 0))
    kept = (line for index, line in enumerate(lines) if index not in left_out)
    return Candidate.of(Block("\n".join(kept), closed=True))


def _with_functions_replaced(part: Candidate, mended: Candidate) -> Candidate:
    """The part of a program, with the later block put after the functions that it redefines."""
    redefined = [
        item
        for item in part.statements
        if isinstance(item, Definition) and item.name in mended.words
    ]
    if not redefined or mended.words[""]:
        return part
    lines = part.text.split("\n")
    lines.insert(redefined[-1].end_lineno or 0, mended.text)
    return Candidate.of(Block("\n".join(lines), closed=True))
