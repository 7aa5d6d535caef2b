"""Finds the blocks of Python in an answer, in linear time: in answer tags, in fences, or bare."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..common.errors import InputError
from ..sandbox.suite import parse

_FENCE = re.compile(r"([ \t]*)(`{3,}|~{3,})[ \t]*([\w+#.-]*)")
_FENCE_AFTER_PROSE = re.compile(r"()(```)(python3?|py)$", re.IGNORECASE)
_CODE_START = re.compile(
    r"^(?:import \w|from [\w.]+ import |def \w|async def \w|class \w+[(:]|@\w)", re.MULTILINE
)
_PYTHON = {"", "python", "python3", "py", "py3"}
_OPENING_TAG, _CLOSING_TAG = "<answer>", "</answer>"
_ABOUT_TAGS = re.compile(r"(?:[ .…]*(?:and )?</answer>)?(?:`(?!``)| (?:tags?|block|section)\b)")
_ONLY_FENCE = re.compile(r"(?:\A|\n)```\w*\s*\Z")
_CONTEXT = 200  # characters on each side of a tag that can show it to be text
_MAX_ANSWERS = 8


@dataclass(frozen=True)
class Block:
    """A stretch of a reply that may be Python."""

    text: str
    closed: bool  # a fence ends it


class _Fence(NamedTuple):
    """The line that opens a block."""

    indent: str
    marker: str
    language: str


def code_blocks(answer: str) -> list[Block]:
    """The blocks, in order. Where there are answer tags, only the last that hold code count."""
    if _OPENING_TAG not in answer:  # the prompt may have opened it
        head, closing, rest = answer.rpartition(_CLOSING_TAG)
        return _blocks(head if closing and not rest.strip() else answer)
    tagged = [] if try_parse(answer) else _tagged_answers(answer)
    if not tagged:
        return _blocks(answer)
    return next(filter(None, map(_blocks, reversed(tagged[-_MAX_ANSWERS:]))), [])


def try_parse(text: str) -> ast.Module | None:
    """The syntax tree, or None if the text is not Python."""
    try:
        return parse(text)
    except InputError:
        return None


def _tagged_answers(text: str) -> list[str]:
    """What each pair of answer tags holds. The length limit may have cut the last one off."""
    starts = list(_opening_tags(text))
    answers = []
    for start, following in zip(starts, [*starts[1:], len(text)], strict=False):
        span = text[start + len(_OPENING_TAG) : following]
        held = span.rpartition(_CLOSING_TAG)[0] if _CLOSING_TAG in span else span
        held = held.lstrip(" \t")
        answers.append(textwrap.dedent(held) if _CODE_START.match(held.lstrip()) else held)
    return answers


def _opening_tags(text: str) -> Iterator[int]:
    """Where each answer begins, leaving out tags in code and prose about the tags."""
    fences = counted_to = 0
    for tag in re.finditer(_OPENING_TAG, text):
        fences += text.count("```", counted_to, tag.start())
        counted_to = tag.start()
        before = text[max(0, tag.start() - _CONTEXT) : tag.start()]
        after = text[tag.end() : tag.end() + _CONTEXT]
        if fences % 2:
            # A fence may wrap the tags, or an earlier one may never have been closed.
            is_tag = bool(_ONLY_FENCE.search(before)) or after.lstrip().startswith("```py")
        else:
            line_before, line_after = before.rpartition("\n")[2], after.partition("\n")[0]
            quoted = any(
                line_before.count(mark) % 2 and line_after.count(mark) % 2 for mark in "'\""
            )
            commented = bool(re.search(r"(?<!#)# [a-z]", line_before))
            is_tag = not (quoted or commented or _ABOUT_TAGS.match(after))
        if is_tag:
            fences = 0
            yield tag.start()


def _blocks(text: str) -> list[Block]:
    lines = text.split("\n")
    fences = (i for i, line in enumerate(lines) if _opening(line) and not line.startswith("    "))
    first = next(fences, None)
    if first is None:
        has_indented_fence = any(_opening(line) for line in lines if "```py" in line)
        if not has_indented_fence or _begins_with_code(text):
            return _unfenced(text)
        return _fenced(lines)
    head = "\n".join(lines[:first])
    if (_CODE_START.search(head) or head.startswith("    ")) and _begins_with_code(head):
        # The prompt opened the fence, so the first one here closes it.
        rest = lines[first + (lines[first].strip() == "```") :]
        return [Block(head, closed=True)] * bool(head.strip()) + _fenced(rest)
    return _fenced(lines)


def _fenced(lines: list[str]) -> list[Block]:
    """The blocks that are marked as Python, or not marked at all."""
    blocks: list[Block] = []
    fence: _Fence | None = None
    body: list[str] = []
    for line in lines:
        if fence is None:
            fence, body = _opening(line), []
            continue
        alone = _closes_alone(line, fence)
        if not alone and not _closes_after_code(line, fence):
            body.append(line.removeprefix(fence.indent))
            continue
        if not alone:
            body.append(line.removeprefix(fence.indent).rstrip().removesuffix(fence.marker))
        if fence.language in _PYTHON:
            blocks.append(Block("\n".join(body), closed=True))
        # A "```python" inside a block closes that block and opens the next.
        reopened = _opening(line) if alone else None
        fence = reopened if reopened and reopened.language in _PYTHON - {""} else None
        body = []
    if fence and fence.language in _PYTHON:
        blocks.append(Block("\n".join(body), closed=False))
    return [block for block in blocks if block.text.strip()]


def _opening(line: str) -> _Fence | None:
    match = _FENCE.match(line) or _FENCE_AFTER_PROSE.search(line.rstrip()[-12:])
    return _Fence(match[1], match[2], match[3].lower()) if match else None


def _closes_alone(line: str, fence: _Fence) -> bool:
    """A marker that is indented further belongs to the code, as in a docstring's example."""
    indent = len(line) - len(line.lstrip())
    return line.strip().startswith(fence.marker) and indent < len(fence.indent) + 4


def _closes_after_code(line: str, fence: _Fence) -> bool:
    stripped = line.strip()
    return (
        stripped.endswith(fence.marker)
        and not stripped.startswith((fence.marker, "#"))
        and stripped.count("`") == len(fence.marker)
    )


def _begins_with_code(text: str) -> bool:
    first = text.lstrip("\n").partition("\n")[0]
    return bool(
        _CODE_START.match(first)
        or first.startswith(("#", "    ", '"""'))
        or re.match(r"[\w, ]+ = ", first)
    )


def _unfenced(text: str) -> list[Block]:
    """All of the text if it is code, else what follows its first import or definition."""
    tree = try_parse(text)
    calls = tree is not None and any(isinstance(node, ast.Call) for node in ast.walk(tree))
    if calls or _begins_with_code(text):
        return [Block(text, closed=False)]
    start = _CODE_START.search(text)
    return [Block(text[start.start() :], closed=False)] if start else []
