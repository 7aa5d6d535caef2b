"""Finds the blocks of Python in an answer, in linear time: in answer tags, in fences, or bare."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..tasks.analysis.syntax import try_parse

_FENCE = re.compile(r"([ \t]*)(`{3,}|~{3,})[ \t]*([\w+#.-]*)")
_ONE_LINE = re.compile(
    r"(?<!`)```(?!`)(?P<language> ?(?i:python3?|py3?)[ \t])?(?P<code>(?:(?!```).)+)```(?!`|py)"
)
_CODE_START = re.compile(
    r"^(?:import \w|from [\w.]+ import |def \w|async def \w|class \w+[(:]|@\w)", re.MULTILINE
)
# What tells code on a fence's line from a title or a file's name.
_STATEMENT = (
    r"import \w|from [\w.]+ import |(?:async )?def \w+\(|class \w+[(:]|@\w"
    r"|(?:for|while|if|with) [^`:]+:|[\w.]+\(|\w+(?:, ?\w+)*(?: = |=[\w.]+\()"
)
_STATEMENT_START = re.compile(_STATEMENT)
_FENCE_AFTER_PROSE = re.compile(rf"```(?i:python3?|py)(?: (?P<code>(?:{_STATEMENT}).*))?$")
_STRING_OR_COMMENT = re.compile(
    r"""
    \#[^\n]*
    | (?P<triple>\"{3}|'{3}) (?:\\.|(?!(?P=triple))[^\\])*+ (?P=triple)
    | (?P<unclosed>(?:\"{3}|'{3}).*)
    | (?P<single>["']) (?:\\.|(?!(?P=single))[^\\\n])*+ (?P=single)?
    """,
    re.DOTALL | re.VERBOSE,
)
_PYTHON = {"", "python", "python3", "py", "py3"}
_OPENING_TAG, _CLOSING_TAG = "<answer>", "</answer>"
_ABOUT_TAGS = re.compile(r"(?:[ .…]*(?:and )?</answer>)?(?:`(?!``)| (?:tags?|block|section)\b)")
_ONLY_FENCE = re.compile(r"(?:\A|\n)```\w*\s*\Z")
_CONTEXT = 200  # characters on each side of a tag that can show it to be text
_MAX_ANSWERS = 8
_MAX_STRING_TRIES = 8  # blocks that are read on past a fence in a string; each may read to the end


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
    code: str = ""  # the first line of code, where it stands beside the fence


def code_blocks(answer: str) -> list[Block]:
    """The blocks, in order. Where there are answer tags, only the last that hold code count."""
    if _OPENING_TAG not in answer:  # the prompt may have opened it
        head, closing, rest = answer.rpartition(_CLOSING_TAG)
        return _blocks(head if closing and not rest.strip() else answer)
    tagged = [] if try_parse(answer) else _tagged_answers(answer)
    if not tagged:
        return _blocks(answer)
    return next(filter(None, map(_blocks, reversed(tagged[-_MAX_ANSWERS:]))), [])


def ends_in_string(code: str) -> bool:
    """Whether the code ends inside a triple-quoted string, where a fence would be text."""
    return bool(_open_quote(code))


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
    fences = (i for i, line in enumerate(lines) if _has_fence(line) and line[:4] != "    ")
    first = next(fences, None)
    if first is None:
        has_indented_fence = any(_has_fence(line) for line in lines if "```py" in line)
        if not has_indented_fence or _begins_with_code(text):
            return _unfenced(text)
        return _fenced(lines)
    head = "\n".join(lines[:first])
    if (_CODE_START.search(head) or head.startswith("    ")) and _begins_with_code(head):
        # The prompt opened the fence, so the first one here closes it.
        if ends_in_string(head):
            return _fenced(["```", *lines])
        rest = lines[first + (lines[first].strip() == "```") :]
        return [Block(head, closed=True)] * bool(head.strip()) + _fenced(rest)
    return _fenced(lines)


def _fenced(lines: list[str]) -> list[Block]:
    """The blocks that are marked as Python, or not marked at all."""
    blocks: list[Block] = []
    tries_left = _MAX_STRING_TRIES
    index = 0
    while index < len(lines):
        line = lines[index]
        index += 1
        blocks += _one_line_blocks(line)
        if (fence := _opening(line)) is None:
            continue
        end = _closing_line(lines, index, fence)
        is_python = fence.language in _PYTHON
        if is_python and tries_left and ends_in_string(_body(lines, index, end, fence)):
            tries_left -= 1
            end = _closing_line_after_strings(lines, index, fence) or end
        closed = end < len(lines)
        if is_python:
            blocks.append(Block(_body(lines, index, end, fence), closed))
        # A "```python" inside a block closes that block and opens the next.
        reopens = closed and _closes_alone(lines[end], fence) and _names_python(lines[end])
        index = end if reopens else end + 1
    return [block for block in blocks if block.text.strip()]


def _closing_line(lines: list[str], start: int, fence: _Fence) -> int:
    """The index of the first line from `start` that closes the fence, else the number of lines."""
    closing = (index for index in range(start, len(lines)) if _closes(lines[index], fence))
    return next(closing, len(lines))


def _closing_line_after_strings(lines: list[str], start: int, fence: _Fence) -> int | None:
    """The same, passing over fences inside strings. None unless that makes the block Python."""
    quote = _open_quote(fence.code)
    end = start
    while end < len(lines):
        line = lines[end]
        began_in_string, quote = bool(quote), _open_quote(line, quote)
        closes = _closes_after_code if began_in_string else _closes
        if not quote and closes(line, fence):
            break
        end += 1
    return end if try_parse(_body(lines, start, end, fence)) else None


def _body(lines: list[str], start: int, end: int, fence: _Fence) -> str:
    """The code from line `start` up to the fence that closes it in line `end`, if there is one."""
    body = [line.removeprefix(fence.indent) for line in lines[start:end]]
    if end < len(lines) and not _closes_alone(lines[end], fence):
        body.append(lines[end].removeprefix(fence.indent).rstrip().removesuffix(fence.marker))
    return "\n".join([fence.code, *body] if fence.code else body)


def _open_quote(code: str, quote: str = "") -> str:
    """The triple quote that is open after this code, given the one that was open before it."""
    if '"""' not in code and "'''" not in code:
        return quote
    unclosed = (token["unclosed"] for token in _STRING_OR_COMMENT.finditer(quote + code))
    return next(filter(None, unclosed), "")[:3]


def _has_fence(line: str) -> bool:
    return bool(_opening(line) or _one_line_blocks(line))


def _names_python(line: str) -> bool:
    match = _FENCE.match(line)
    return match is not None and match[3].lower() in _PYTHON - {""}


def _one_line_blocks(line: str) -> list[Block]:
    """Code with both its fences on this line. Unmarked within a sentence, a call is a quote."""
    blocks = []
    for match in _ONE_LINE.finditer(line):
        code = match["code"].strip()
        ends_line = match.end() == len(line.rstrip())
        is_code = _CODE_START.match(code) or (ends_line and _STATEMENT_START.match(code))
        if match["language"] or is_code:
            blocks.append(Block(code, closed=True))
    return blocks


def _opening(line: str) -> _Fence | None:
    """The fence that this line opens and leaves open."""
    if "```" in line:
        line = _ONE_LINE.sub("-", line)
    if match := _FENCE.match(line):
        indent, marker, language = match[1], match[2], match[3].lower()
        after = line[match.end() if language in _PYTHON else match.start(3) :].strip()
        if _STATEMENT_START.match(after):
            return _Fence(indent, marker, "python", code=after)
        return _Fence(indent, marker, language)
    if match := _FENCE_AFTER_PROSE.search(line.rstrip()):
        return _Fence("", "```", "python", code=match["code"] or "")
    return None


def _closes(line: str, fence: _Fence) -> bool:
    return _closes_alone(line, fence) or _closes_after_code(line, fence)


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
