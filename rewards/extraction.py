"""Picks the answer's code out of a reply, as a reader would, in linear time.

The code is never edited, except that half a character becomes `?`. It may be cut short, before a
trailing demonstration or a statement that the length limit broke off, and it may be joined to
other blocks that hold the rest of it.
"""

import ast
import re
from collections.abc import Sequence

from ..tasks.analysis.syntax import all_bound_names, read_names
from .candidates import Candidate
from .code_blocks import Block, code_blocks
from .code_names import Declaration, read_at_top, undefined_names
from .program_blocks import program_in, reads_input
from .reasoning import final_answer
from .trailing_demo import without_demonstration

__all__ = ["extract_code", "final_answer"]

_ANY_DEFINITION = re.compile(r"^[ \t]*(?:def|class) ", re.MULTILINE)
_MAX_CANDIDATES = 64


def extract_code(reply: str, names: Sequence[str] = ()) -> str:
    """The last block that defines one of `names`, else the last that looks like a solution.

    Blocks that only quote it do not count, and those that it needs are joined to it. Empty if the
    reply has no code outside its reasoning, or none inside its answer tags.

    Args:
        reply: A model's reply, with or without its reasoning.
        names: The functions and classes that the task asks for. Leave it out for a program.

    Example:
        ```python
        code = extract_code(reply, task.suite.provided)
        verdict = scorer.score(task, code)
        ```
    """
    reply = reply.encode(errors="replace").decode()  # Python cannot parse a lone surrogate
    blocks = code_blocks(final_answer(reply) or "")
    return _solution_in(blocks, names) if blocks else ""


def as_solution(code: str, names: Sequence[str] = ()) -> str:
    """What `extract_code` would make of a reply with just this code in one block."""
    block = Block(code.encode(errors="replace").decode(), closed=True)
    return _solution_in([block], names)


def _solution_in(blocks: Sequence[Block], names: Sequence[str]) -> str:
    try:
        return _solution_among(_candidates(blocks[-_MAX_CANDIDATES:]), names)
    except RecursionError:  # such as a sum of a thousand terms
        return blocks[-1].text


def _solution_among(candidates: Sequence[Candidate], names: Sequence[str]) -> str:
    if not names and len(candidates) > 1 and (parts := program_in(candidates)):
        return "\n\n".join(part.text for part in parts)
    best = max(reversed(candidates), key=lambda candidate: _rank(candidate, names))
    if best.tree is None:
        return best.text
    place = candidates.index(best)
    text, tree = without_demonstration(best.text, best.tree, names)
    before = _earlier_parts(best, tree, candidates[:place], names)
    after = _later_parts(tree, before, candidates[place + 1 :], names)
    return "\n\n".join([*(part.text for part in (*before, *after)), text])


def _candidates(blocks: Sequence[Block]) -> list[Candidate]:
    """Without those that an explanation quotes, and with a definition's halves made one."""
    kept: list[Candidate] = []
    for candidate in map(Candidate.of, blocks):
        if any(map(candidate.is_quoted_from, kept)):
            continue
        if kept and (whole := kept[-1].continued_by(candidate)):
            kept[-1] = whole
        else:
            kept.append(candidate)
    return kept


def _rank(candidate: Candidate, names: Sequence[str]) -> tuple[bool, ...]:
    """What speaks for a block, the weightiest first.

    A broken final solution is still the answer. Sample output in a bare fence is not.
    """
    defines_name = candidate.defines(names)
    is_program = not names and reads_input(candidate)
    defines_anything = bool(_ANY_DEFINITION.search(candidate.text))
    has_body = (defines_name or defines_anything) and not candidate.is_outline(names)
    is_code = defines_name or is_program or defines_anything or _does_something(candidate.tree)
    return defines_name, is_program, has_body, candidate.is_whole, is_code


def _does_something(tree: ast.Module | None) -> bool:
    nodes = ast.walk(tree) if tree else ()
    return any(isinstance(node, ast.Call | ast.Assign) for node in nodes)


def _earlier_parts(
    solution: Candidate, tree: ast.Module, earlier: Sequence[Candidate], names: Sequence[str]
) -> list[Candidate]:
    """The earlier blocks that define what the solution lacks, other than drafts and demos.

    `tree` is the solution without its demonstration.
    """
    own = all_bound_names(tree.body)
    undefined = {name for name in names if not solution.defines([name])}
    missing = read_names(tree) - own
    parts: list[Candidate] = []
    for block in reversed(earlier):
        if block.tree is None:
            continue
        if block.defines(sorted(undefined & block.binds)):  # the task asks for several names
            block = Candidate(*without_demonstration(block.text, block.tree, names), block.closed)
        elif not missing & block.binds or _is_draft_or_demo(block, names):
            continue
        parts.insert(0, block)
        undefined -= block.binds
        missing = (missing | read_names(block.tree or tree)) - block.binds - own
    return parts


def _later_parts(
    tree: ast.Module, before: Sequence[Candidate], later: Sequence[Candidate], names: Sequence[str]
) -> list[Candidate]:
    """The later blocks that hold only imports, helpers and constants that are still missing."""
    if not later:
        return []
    missing = undefined_names(tree).difference(*(part.binds for part in before))
    parts: list[Candidate] = []
    for block in later:
        only_defines = all(isinstance(item, Declaration | ast.Assign) for item in block.statements)
        if missing & block.binds and only_defines and not _is_draft_or_demo(block, names):
            parts.insert(0, block)
            missing = (missing | block.lacks) - block.binds
    return parts


def _is_draft_or_demo(block: Candidate, names: Sequence[str]) -> bool:
    tries_it_out = not read_at_top(block.statements).isdisjoint(names)
    return tries_it_out or block.defines(names)
