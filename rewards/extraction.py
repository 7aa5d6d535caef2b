"""Picks the answer's code out of a reply, in linear time.

The code is never edited, except that half a character becomes `?`. It may be cut short, before a
trailing demonstration or a statement that the length limit broke off, and it may be joined to
earlier blocks that hold its imports and helpers.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.errors import InputError
from ..sandbox.suite import parse
from .code_blocks import Block, code_blocks
from .reasoning import final_answer

__all__ = ["extract_code", "final_answer"]

_TOP_LEVEL = re.compile(r"^[^\s)\]}]", re.MULTILINE)
_READS_INPUT = re.compile(r"\binput\(|\bstdin\b|\bopen\(0")
_ANY_DEFINITION = re.compile(r"^[ \t]*(?:def|class) ", re.MULTILINE)
_TOP_DEFINITION = re.compile(r"^(?:def|class) ", re.MULTILINE)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_MAX_CUTS = 4
_MAX_CANDIDATES = 64


@dataclass(frozen=True)
class _Candidate:
    """A block that may be the solution."""

    text: str
    tree: ast.Module | None  # None if the text is not valid Python
    closed: bool  # a fence ends it


def extract_code(reply: str, names: Sequence[str] = ()) -> str:
    """The last block that defines one of `names`, else the last that looks like a solution.

    Empty if the reply has no code outside its reasoning, or none inside its answer tags.
    """
    reply = reply.encode(errors="replace").decode()  # Python cannot parse a lone surrogate
    blocks = code_blocks(final_answer(reply) or "")
    candidates = [_candidate(block) for block in blocks[-_MAX_CANDIDATES:]]
    if not candidates:
        return ""
    latest_first = reversed(range(len(candidates)))
    best = max(latest_first, key=lambda index: _rank(candidates[index], names))
    text, tree = candidates[best].text, candidates[best].tree
    if tree is None:
        return text
    text, tree = _without_demonstration(text, tree, names)
    return "\n\n".join([*_supporting_blocks(tree, candidates[:best], names), text])


def _candidate(block: Block) -> _Candidate:
    """Without a closing fence, the text may end in prose or half a statement; try without that."""
    whole = text = block.text.strip("\n").rstrip()
    for _ in range(1 if block.closed else _MAX_CUTS):
        try:
            return _Candidate(text, parse(text), block.closed)
        except InputError as error:
            bad_line = getattr(error.__context__, "lineno", None) or 1
        lines = text.split("\n")[:bad_line]
        starts = [index for index, line in enumerate(lines) if _TOP_LEVEL.match(line)]
        text = "\n".join(lines[: starts[-1]]).rstrip() if starts else ""
        if not _TOP_DEFINITION.search(text):
            break
    return _Candidate(whole, None, block.closed)


def _defines(text: str, names: Sequence[str]) -> bool:
    """Whether the text defines one of the names. It need not be valid Python."""
    alternatives = "|".join(map(re.escape, names))
    pattern = rf"^[ \t]*(?:(?:async )?def|class) +(?:{alternatives})\b"
    return bool(names) and bool(re.search(pattern, text, re.MULTILINE))


def _rank(candidate: _Candidate, names: Sequence[str]) -> tuple[bool, ...]:
    """What speaks for a block, the weightiest first.

    A broken final solution is still the answer. Sample output in a bare fence is not.
    """
    defines_name = _defines(candidate.text, names)
    is_program = not names and bool(_READS_INPUT.search(candidate.text))
    defines_anything = bool(_ANY_DEFINITION.search(candidate.text))
    is_whole = candidate.closed or candidate.tree is not None
    is_code = defines_name or is_program or defines_anything or _does_something(candidate.tree)
    return defines_name, is_program, defines_anything, is_whole, is_code


def _does_something(tree: ast.Module | None) -> bool:
    nodes = ast.walk(tree) if tree else ()
    return any(isinstance(node, ast.Call | ast.Assign) for node in nodes)


def _supporting_blocks(
    solution: ast.Module, earlier: Sequence[_Candidate], names: Sequence[str]
) -> list[str]:
    """The earlier blocks that define what the solution lacks, other than drafts and demos."""
    own = _bound(solution)
    missing = _read(solution) - own
    supporting: list[str] = []
    for block in reversed(earlier):
        if block.tree is None or not missing & _bound(block.tree):
            continue
        if not _defines(block.text, names) and _read_at_top(block.tree).isdisjoint(names):
            supporting.insert(0, block.text)
            missing = (missing | _read(block.tree)) - _bound(block.tree) - own
    return supporting


def _without_demonstration(
    text: str, tree: ast.Module, names: Sequence[str]
) -> tuple[str, ast.Module]:
    """Cut off the top-level statements at the end that only try the solution out."""
    wanted = {*names}
    defining = [i for i, node in enumerate(tree.body) if getattr(node, "name", None) in wanted]
    if not defining:
        return text, tree
    solution, tail = tree.body[: defining[-1] + 1], tree.body[defining[-1] + 1 :]
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    callers = wanted | {function.name for function in functions if _read(function) & wanted}
    if not _read_at_top(_module(tail)) & callers:
        return text, tree
    kept = solution + tail[: _needed_statements(solution, tail, wanted, callers)]
    return "\n".join(text.split("\n")[: kept[-1].end_lineno]), _module(kept)


def _needed_statements(
    solution: list[ast.stmt], tail: list[ast.stmt], names: set[str], callers: set[str]
) -> int:
    """How many of the statements after the solution must stay, since it depends on the last.

    `callers` are the solution's `names`, and the functions that call those.
    """
    definitions = [node for node in solution + tail if isinstance(node, _DEFINITIONS)]
    needed = names.union(*(_read(node) - _locals(node) for node in definitions))
    known, count, tried_out = _bound(_module(solution)), 0, False
    for number, statement in enumerate(tail, 1):
        bound = _bound(_module([statement]))
        is_definition = isinstance(statement, _DEFINITIONS)
        calls = not is_definition and bool(_read(statement) & callers)
        if is_definition:
            touched = bound
        elif calls or tried_out:
            # The solution is whole by now, and such statements only clean up or clobber its names.
            touched = bound - known
        else:
            touched = bound | _mutated(statement)
        if bound & names or touched & needed or getattr(statement, "decorator_list", None):
            count = number
        else:
            tried_out |= calls
        known |= bound
    return count


def _module(statements: list[ast.stmt]) -> ast.Module:
    return ast.Module(statements, type_ignores=[])


def _read(node: ast.AST) -> set[str]:
    """The names whose values are used anywhere in it."""
    return {
        item.id
        for item in ast.walk(node)
        if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Load)
    }


def _read_at_top(tree: ast.Module) -> set[str]:
    """The names that are used outside any definition."""
    return {
        name
        for statement in tree.body
        if not isinstance(statement, _DEFINITIONS)
        for name in _read(statement)
    }


def _locals(node: ast.AST) -> set[str]:
    """The names that it assigns or takes as parameters, unless they are declared global."""
    nodes = list(ast.walk(node))
    stored = {
        item.id
        for item in nodes
        if isinstance(item, ast.Name) and not isinstance(item.ctx, ast.Load)
    }
    shared = {name for item in nodes if isinstance(item, ast.Global) for name in item.names}
    return (stored | {item.arg for item in nodes if isinstance(item, ast.arg)}) - shared


def _mutated(statement: ast.stmt) -> set[str]:
    """Names whose attributes or items the statement uses, and functions that it calls."""
    parts = (
        getattr(node, "func", None) or getattr(node, "value", None)
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Call)
    )
    return {part.id for part in parts if isinstance(part, ast.Name)} - {"print"}


def _bound(tree: ast.Module) -> set[str]:
    """The names that running it would define."""
    names: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(statement.name)
        else:
            aliases = (node for node in ast.walk(statement) if isinstance(node, ast.alias))
            names |= _locals(statement) | {
                (alias.asname or alias.name).partition(".")[0] for alias in aliases
            }
    return names
