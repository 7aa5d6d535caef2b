"""Reads SEARCH/REPLACE blocks from a reply, and applies them to code, in linear time.

The markers are read generously, and the code is not: a SEARCH must stand in exactly one place.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

MAX_EDITS = 100  # in one reply, since each is looked for in all of the code
_QUOTED = 100  # characters of a SEARCH that an error repeats
# A marker has a line of its own, but for a fence or an answer tag beside it, or a file's name.
_OPENING = re.compile(
    r"(?:<answer> ?)?(?:```+\w* ?)?(?:<{7}|<{4,12} {0,3}SEARCH[:>]?(?: [\w/-]+\.\w+)?)",
    re.IGNORECASE,
)
_DIVIDER = re.compile(r"={4,12}")
_CLOSING = re.compile(r">{4,12} {0,3}(?P<word>REPLACE)?(?: ?```+)?(?: ?</answer>)?", re.IGNORECASE)
_FENCE = re.compile(r"```+\w*")


class EditError(Exception):
    """The edits cannot be read or applied. The message is written for the model."""


@dataclass(frozen=True)
class Block:
    """One edit: the lines to find, and those to put in their place."""

    search: list[str]
    replace: list[str]


def count_markers(text: str) -> int:
    """How many lines open or close a block. The last line may only have begun to."""
    lines = map(str.strip, text.split("\n"))
    whole = sum(bool(_OPENING.fullmatch(line)) or _is_named_closing(line) for line in lines)
    return whole + _ends_in_opening(text)


def read_blocks(reply: str) -> tuple[list[Block], str]:
    """The blocks of a reply, and the rest of its text. Raises EditError if one is not whole."""
    blocks: list[Block] = []
    rest: list[str] = []
    opening, body = "", []  # of the block that is being read
    for line in reply.replace("\r\n", "\n").split("\n"):
        number = len(blocks) + 1
        if _OPENING.fullmatch(line.strip()):
            if opening:
                raise _cut_off(number)
            if number > MAX_EDITS:
                raise EditError(f"There are more than {MAX_EDITS} edits.")
            opening, body = line, []
        elif opening and _CLOSING.fullmatch(line.strip()):
            blocks.append(_divided(body, opening, number))
            opening = ""
        elif opening:
            body.append(line)
        elif _is_named_closing(line.strip()):
            raise EditError(f"Edit {number} does not begin with a line <<<<<<< SEARCH.")
        else:
            rest.append(line)
    if opening or _ends_in_opening(reply):
        raise _cut_off(len(blocks) + 1)
    return blocks, "\n".join(rest)


def apply_blocks(code: str, blocks: Sequence[Block]) -> str:
    """The code after each block in turn. Raises EditError unless all of them apply."""
    lines = code.split("\n")
    for number, block in enumerate(blocks, 1):
        lines = _applied(lines, block, number)
    return "\n".join(lines)


def _is_named_closing(line: str) -> bool:
    closing = _CLOSING.fullmatch(line)
    return closing is not None and bool(closing["word"])


def _ends_in_opening(text: str) -> bool:
    """Whether it breaks off inside an opening marker, as at `<<<<<<< SEA`."""
    line = text.rstrip().rpartition("\n")[2].strip()
    return line.startswith("<") and "SEARCH".startswith(line.lstrip("<").strip())


def _cut_off(number: int) -> EditError:
    return EditError(f"Edit {number} is cut off: it does not end with a line >>>>>>> REPLACE.")


def _divided(body: list[str], opening: str, number: int) -> Block:
    """Split a block at its divider. A heading in a docstring may be underlined in the same way."""
    margin, width = len(_indent_of(opening)), opening.count("<")
    dividers = [
        index
        for index, line in enumerate(body)
        if _DIVIDER.fullmatch(line.strip()) and len(_indent_of(line)) < margin + 4
    ]
    if len(dividers) > 1:
        like_opening = _indent_of(opening) + "=" * width
        dividers = [index for index in dividers if body[index].rstrip() == like_opening]
    if len(dividers) != 1:
        raise EditError(f"Edit {number} must have exactly one line ======= between its two parts.")
    if opening != opening.rstrip():  # then the blanks at the ends of its lines are not meant
        body = [line.rstrip() for line in body]
    return Block(_unfenced(body[: dividers[0]]), _unfenced(body[dividers[0] + 1 :]))


def _unfenced(part: list[str]) -> list[str]:
    """Some models put a fence around each of a block's two parts."""
    is_fenced = len(part) >= 2 and _FENCE.fullmatch(part[0].strip()) and part[-1].strip() == "```"
    return part[1:-1] if is_fenced else part


def _applied(lines: list[str], block: Block, number: int) -> list[str]:
    """Try the strictest reading first. The first that finds the SEARCH must find it once."""
    trimmed = Block(_without_blank_ends(block.search), _without_blank_ends(block.replace))
    if not trimmed.search:
        if _without_blank_ends(lines):
            raise EditError(f"The SEARCH of edit {number} is empty.")
        return trimmed.replace
    readings = (
        _as_written(lines, block),
        _as_written(lines, trimmed),
        _shifted(lines, trimmed, number),
        _within_a_line(lines, trimmed),
    )
    subject = f"The SEARCH of edit {number}, from `{trimmed.search[0].strip()[:_QUOTED]}`,"
    for results in readings:
        if (result := next(results, None)) is not None:
            if next(results, None) is not None:
                raise EditError(f"{subject} matches several places. Include more lines.")
            return result
    after = " as the edits before it leave it" if number > 1 else ""
    raise EditError(f"{subject} is not in the code{after}. Copy its lines exactly.")


def _as_written(lines: list[str], block: Block) -> Iterator[list[str]]:
    """The result for each place with the same lines, but for blanks at their ends."""
    for start in _places(list(map(str.rstrip, lines)), list(map(str.rstrip, block.search))):
        yield [*lines[:start], *block.replace, *lines[start + len(block.search) :]]


def _shifted(lines: list[str], block: Block, number: int) -> Iterator[list[str]]:
    """The same where all the lines are indented by one amount more or less."""
    # The first line's own step is left out, since it depends on what stands before it.
    for place in _places(_steps_and_texts(lines), _steps_and_texts(block.search)[1:]):
        start = place // 2
        written, meant = _indent_of(block.search[0]), _indent_of(lines[start])
        replacement = [_reindented(line, written, meant, number) for line in block.replace]
        yield [*lines[:start], *replacement, *lines[start + len(block.search) :]]


def _within_a_line(lines: list[str], block: Block) -> Iterator[list[str]]:
    """The same for a part of one line, such as `a - b`. It never begins or ends inside a word."""
    if len(block.search) > 1 or len(block.replace) > 1:
        return
    code, part = "\n".join(lines), block.search[0].strip()
    # With a mark around each word, `x = 1` is not found in `max = 10`.
    marked_code, marked_part = _words_marked(code), _words_marked(part)
    for start in _offsets(marked_code, marked_part):
        before = len(marked_code[:start].replace("\r", ""))
        edited = code[:before] + "".join(block.replace).strip() + code[before + len(part) :]
        yield edited.split("\n")


def _words_marked(text: str) -> str:
    return re.sub(r"\w+", "\r\\g<0>\r", text.replace("\r", " "))


def _steps_and_texts(lines: list[str]) -> list[str]:
    """Two entries a line: its indentation less that of the line with text before it; its text."""
    entries, previous = [], 0
    for line in lines:
        indent = len(_indent_of(line)) if line.strip() else previous
        entries += [str(indent - previous), f"|{line.strip()}"]
        previous = indent
    return entries


def _reindented(line: str, written: str, meant: str, number: int) -> str:
    """A line of a REPLACE, whose block has the indentation `written` where the code has `meant`."""
    if not line.strip():
        return ""
    if line.startswith(written):
        return meant + line.removeprefix(written)
    depth = len(meant) - len(written) + len(_indent_of(line))
    if depth < 0:
        raise EditError(f"The REPLACE of edit {number} is not indented as its SEARCH is.")
    return meant[:depth] + line.lstrip()


def _places(lines: list[str], wanted: list[str]) -> Iterator[int]:
    """The index of each line at which the `wanted` ones begin."""
    text, part = ("\n".join(["", *some, ""]) for some in (lines, wanted))
    return (text.count("\n", 0, offset) for offset in _offsets(text, part))


def _offsets(text: str, part: str) -> Iterator[int]:
    """Where each occurrence begins, also one that overlaps the one before."""
    offset = text.find(part)
    while offset >= 0:
        yield offset
        offset = text.find(part, offset + 1)


def _without_blank_ends(lines: list[str]) -> list[str]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
