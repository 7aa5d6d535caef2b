"""Finds the final answers that a text gives, in time linear in its length."""

import re

_BRACES = re.compile(r"\\(?:boxed|fbox)\s*\{|\\.|[{}]", re.DOTALL)
_HASHES = re.compile(r"(?<!#)####(?!#)([^\n#]*)")
_TAGGED = re.compile(r"<answer>([^<]*(?:<(?!/?answer>)[^<]*)*)</answer>")
_STATED = re.compile(r"\banswer(?: is\b:?|\**:)([^\n]*?)(?=\.\s|$)", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3,}")  # and no command of LaTeX
_MATH_MODE = (("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]"))


def marked_answers(text: str) -> list[str]:
    """What stands in `\\boxed{}`, after `####`, or in `<answer>` tags."""
    found = [*_boxed(text), *_after_hashes(text), *_TAGGED.findall(text)]
    answers = (unadorned(answer) for answer in found if not _boxed(answer))
    return [answer for answer in answers if answer]


def final_answers(reply: str) -> list[str]:
    """The different final answers in a model's reply. A good reply has just one.

    Marked answers count. Without any, "the answer is ..." does, or else a bare formula.
    """
    answers = marked_answers(reply) or [unadorned(text) for text in _STATED.findall(reply)]
    is_formula = not (_WORD.search(reply) or "\n" in reply.strip() or "boxed" in reply)
    if not answers and is_formula:
        answers = [unadorned(reply)]
    by_spelling = {"".join(answer.split()): answer for answer in answers if answer}
    return list(by_spelling.values())


def _boxed(text: str) -> list[str]:
    """The content of each box. A box within a box counts as the inner one."""
    boxes: list[str] = []
    open_braces: list[tuple[int, int] | None] = []  # for a box: its start, and the boxes before it
    for token in _BRACES.finditer(text):
        if token[0] == "{":
            open_braces.append(None)
        elif token[0] == "}":
            box = open_braces.pop() if open_braces else None
            if box and box[1] == len(boxes):
                boxes.append(text[box[0] : token.start()])
        elif token[0] != r"\{" and token[0].endswith("{"):
            open_braces.append((token.end(), len(boxes)))
    return boxes


def _after_hashes(text: str) -> list[str]:
    """GSM8K's mark is also a heading in Markdown. Words after it count only on the last line."""
    end = len(text.rstrip())
    marks = _HASHES.finditer(text)
    return [mark[1] for mark in marks if mark.end() >= end or not _WORD.search(mark[1])]


def unadorned(answer: str) -> str:
    """Without the emphasis, the full stop and the marks of math mode around it."""
    answer = answer.strip().strip("*").strip().removesuffix(".").strip("*").strip()
    for opening, closing in _MATH_MODE:
        inner = answer.removeprefix(opening).removesuffix(closing)
        is_enclosed = len(inner) == len(answer) - len(opening) - len(closing)
        if is_enclosed and opening not in inner.replace(r"\$", ""):
            return inner.strip()
    return answer
