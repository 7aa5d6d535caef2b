"""Finds the answer's code in a reply, in linear time.

The code is never edited. It may be cut short, before a trailing demonstration or a statement that the length limit
broke off, and it may be joined to earlier blocks that hold its imports and helpers.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.errors import InputError
from ..sandbox.suite import parse

_THINK_START = re.compile(r"^[ \t]*<think>", re.MULTILINE)
_THINK_END = re.compile(r"</think>(?=[ \t]*(?:$|```))", re.MULTILINE)
_FENCE = re.compile(r"([ \t]*)(`{3,}|~{3,})[ \t]*([\w+#.-]*)")
_FENCE_AFTER_PROSE = re.compile(r"()(```)(python3?|py)$", re.IGNORECASE)
_CODE_START = re.compile(
    r"^(?:import \w|from [\w.]+ import |def \w|async def \w|class \w+[(:]|@\w)", re.MULTILINE
)
_TOP_LEVEL = re.compile(r"^[^\s)\]}]", re.MULTILINE)
_PYTHON = {"", "python", "python3", "py", "py3"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_MAX_CUTS = 4
_MAX_CANDIDATES = 64


@dataclass(frozen=True)
class _Block:
    text: str
    closed: bool  # a fence ends it


def final_answer(reply: str, *, in_reasoning: bool = False) -> str | None:
    """The reply without its reasoning, or None if that never closes. `in_reasoning`: the prompt opened it."""
    reply, position = reply.replace("\r\n", "\n"), 0
    if in_reasoning or (not _THINK_START.search(reply) and _THINK_END.search(reply)):
        if "</think>" not in reply:
            return None
        position = reply.index("</think>") + len("</think>")
    while opening := _THINK_START.search(reply, position):
        if reply.count("```", position, opening.start()) % 2:  # text inside the code
            break
        if (closing := reply.find("</think>", opening.end())) < 0:
            return None
        if (
            reply[closing + len("</think>") :][:200].strip()
            or "```" not in reply[position : opening.start()]
        ):
            position = closing + len("</think>")
        else:  # an afterthought that nothing follows
            return reply[position : opening.start()]
    return reply[position:].lstrip(" ") if position else reply


def extract_code(reply: str, names: Sequence[str] = ()) -> str:
    """The last block that defines one of `names`, else the last that looks like a solution; empty if there is none."""
    blocks = _blocks(final_answer(reply) or "")[-_MAX_CANDIDATES:]
    if not blocks:
        return ""
    defines = re.compile(
        rf"^[ \t]*(?:(?:async )?def|class) +(?:{'|'.join(map(re.escape, names)) or '$^'})\b",
        re.MULTILINE,
    )
    parsed = [_parse(block) for block in blocks]

    def rank(index: int) -> tuple[bool, ...]:
        text, tree = parsed[index]
        program = bool(re.search(r"\binput\(|\bstdin\b|\bopen\(0", text)) and not names
        whole = blocks[index].closed or tree is not None
        solution = bool(re.search(r"^[ \t]*(?:def|class) ", text, re.MULTILINE))
        return (
            bool(defines.search(text)),
            program,
            solution,
            whole,
            tree is not None and bool(tree.body) and solution,
        )

    best = max(
        reversed(range(len(blocks))),
        key=lambda index: (rank(index)[:4], _is_code(parsed[index], rank(index))),
    )
    text, tree = parsed[best]
    if tree is None:
        return text
    text, tree = _without_demonstration(text, tree, names)
    missing = _read(tree) - _bound(tree)
    for earlier, other in reversed(parsed[:best]):
        if (
            other
            and missing & _bound(other)
            and not defines.search(earlier)
            and not _read_at_top(other) & {*names}
        ):
            text, missing = (
                f"{earlier}\n\n{text}",
                (missing | _read(other)) - _bound(other) - _bound(tree),
            )
    return text


def _is_code(parsed: tuple[str, ast.Module | None], rank: tuple[bool, ...]) -> bool:
    """A broken final solution is still the answer. Sample output in a bare fence is not."""
    return any(rank[:3]) or (
        parsed[1] is not None
        and any(isinstance(node, ast.Call | ast.Assign) for node in ast.walk(parsed[1]))
    )


def _blocks(text: str) -> list[_Block]:
    lines = text.split("\n")
    first = next(
        (
            index
            for index, line in enumerate(lines)
            if _opening(line) and not line.startswith("    ")
        ),
        len(lines),
    )
    head = "\n".join(lines[:first])
    blocks, start = [], 0
    if first == len(lines) and not any(
        _opening(line) and line.strip() != "```" for line in lines if "```py" in line
    ):
        return _unfenced(head)
    if (
        first < len(lines)
        and (_CODE_START.search(head) or head.startswith("    "))
        and _begins_with_code(head)
    ):
        # The prompt opened the fence, so the first one here closes it.
        blocks, start = [_Block(head, True)], first + (lines[first].strip() == "```")
    elif first == len(lines) and _begins_with_code(head):
        return _unfenced(head)
    fence, body = None, []
    for line in lines[start:]:
        if fence is None:
            fence, body = _opening(line), []
            continue
        indent, marker, language = fence
        stripped = line.strip()
        bare = stripped.startswith(marker) and len(line) - len(line.lstrip()) < len(indent) + 4
        glued = (
            not bare
            and stripped.endswith(marker)
            and not stripped.startswith(marker)
            and stripped.count("`") == len(marker)
        )
        if not bare and not (glued and not stripped.startswith("#")):
            body.append(line.removeprefix(indent))
            continue
        if language in _PYTHON:
            last = [line.removeprefix(indent).rstrip().removesuffix(marker)] if glued else []
            blocks.append(_Block("\n".join(body + last), True))
        reopened = _opening(line) if bare else None
        fence, body = reopened if reopened and reopened[2] in _PYTHON - {""} else None, []
    if fence and fence[2] in _PYTHON:
        blocks.append(_Block("\n".join(body), False))
    return [block for block in blocks if block.text.strip()]


def _opening(line: str) -> tuple[str, str, str] | None:
    match = _FENCE.match(line) or _FENCE_AFTER_PROSE.search(line.rstrip()[-12:])
    return (match[1], match[2], match[3].lower()) if match else None


def _begins_with_code(text: str) -> bool:
    first = text.lstrip("\n").partition("\n")[0]
    return bool(
        _CODE_START.match(first)
        or first.startswith(("#", "    ", '"""'))
        or re.match(r"[\w, ]+ = ", first)
    )


def _unfenced(text: str) -> list[_Block]:
    tree = _try_parse(text)
    if _begins_with_code(text) or (
        tree and any(isinstance(node, ast.Call) for node in ast.walk(tree))
    ):
        return [_Block(text, False)]
    start = _CODE_START.search(text)
    return [_Block(text[start.start() :], False)] if start else []


def _try_parse(text: str) -> ast.Module | None:
    try:
        return parse(text)
    except InputError:
        return None


def _parse(block: _Block) -> tuple[str, ast.Module | None]:
    """Without a closing fence, the text may end in prose or in half a statement; try without that."""
    text = block.text.strip("\n").rstrip()
    candidate = text
    for _ in range(1 if block.closed else _MAX_CUTS):
        try:
            return candidate, parse(candidate)
        except InputError as error:
            line = getattr(error.__context__, "lineno", None) or 1
        lines = candidate.split("\n")[:line]
        starts = [index for index, item in enumerate(lines) if _TOP_LEVEL.match(item)]
        candidate = "\n".join(lines[: starts[-1]]).rstrip() if starts else ""
        if not re.search(r"^(?:def|class) ", candidate, re.MULTILINE):
            break
    return text, None


def _without_demonstration(
    text: str, tree: ast.Module, names: Sequence[str]
) -> tuple[str, ast.Module]:
    """Cut off the top-level statements at the end that only try the solution out."""
    last = max(
        (index for index, node in enumerate(tree.body) if getattr(node, "name", None) in names),
        default=None,
    )
    if last is None:
        return text, tree
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    callers = {*names} | {function.name for function in functions if _read(function) & {*names}}
    if not _read_at_top(ast.Module(tree.body[last + 1 :], [])) & callers:
        return text, tree
    needed = {
        name
        for node in tree.body
        if isinstance(node, _DEFINITIONS)
        for name in _read(node) - _locals(node)
    }
    known, keep, tried = _bound(ast.Module(tree.body[: last + 1], [])), last, False
    for index, statement in enumerate(tree.body[last + 1 :], last + 1):
        bound, defines = _bound(ast.Module([statement], [])), isinstance(statement, _DEFINITIONS)
        calls = not defines and bool(_read(statement) & callers)
        if defines:
            touched = bound
        elif (
            calls or tried
        ):  # the solution is whole by now, and such statements only clean up or clobber its names
            touched = bound - known
        else:
            touched = bound | _mutated(statement)
        if (
            bound & {*names}
            or touched & (needed | {*names})
            or getattr(statement, "decorator_list", None)
        ):
            keep = index
        else:
            tried |= calls
        known |= bound
    end = tree.body[keep].end_lineno
    return "\n".join(text.split("\n")[:end]), ast.Module(tree.body[: keep + 1], [])


def _read(node: ast.AST) -> set[str]:
    return {
        item.id
        for item in ast.walk(node)
        if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Load)
    }


def _read_at_top(tree: ast.Module) -> set[str]:
    return {
        name
        for statement in tree.body
        if not isinstance(statement, _DEFINITIONS)
        for name in _read(statement)
    }


def _locals(node: ast.AST) -> set[str]:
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
