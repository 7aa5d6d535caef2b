"""Takes a model's reasoning off its reply, in linear time.

It knows `<think>`, Mistral's `[THINK]`, and the channels of gpt-oss. A mark that stands inside a
code fence is text.
"""

import re
from dataclasses import dataclass

_FENCE = "```"
_AFTERTHOUGHT_SPAN = 200  # characters after some reasoning in which an answer must begin


@dataclass(frozen=True)
class _Marks:
    """A pair of marks around reasoning."""

    opening: re.Pattern[str]
    closing: str
    lone_closing: re.Pattern[str]  # the closing mark, where it ends what the prompt opened


_THINK = _Marks(
    opening=re.compile(r"^[ \t]*<think>", re.MULTILINE),
    closing="</think>",
    lone_closing=re.compile(r"</think>(?=[ \t]*(?:$|```|<answer>))", re.MULTILINE),
)
_MISTRAL = _Marks(
    opening=re.compile(r"(?:^|(?<=[.!?])|(?<=<s>))[ \t]*\[THINK\]", re.MULTILINE),
    closing="[/THINK]",
    lone_closing=re.compile(r"""(?<!['"`])\[/THINK\](?!['"]|`(?!``))"""),
)

# gpt-oss writes messages, each to a channel. Its prompt ends with `<|start|>assistant`.
_FIRST_HEADER = re.compile(r"\s*(?:<\|start\|>assistant)?(?: ?to=[\w.]+)?<\|channel\|>")
_LATER_HEADER = re.compile(r"<\|end\|>\s*<\|start\|>assistant")
_FINAL_HEADER = re.compile(r"<\|channel\|> ?final\b[^\n]{0,80}?<\|message\|>")
_MESSAGE_END = re.compile(r"<\|(?:return|end|call)\|>(?=\s*(?:\Z|<\|(?:start|endoftext)\|>))")
# Decoded without its special tokens, such a reply reads "analysisWe need ...assistantfinalHere is".
_BARE_ANALYSIS = re.compile(r"\s*analysis(?=[A-Z][a-z']* [a-z])")
_BARE_FINAL = "assistantfinal"
_OPEN_AT_END = re.compile(r"(?:<think>|\[THINK\]|<\|channel\|>analysis<\|message\|>)\Z")


def opens_reasoning(prompt: str) -> bool:
    """Whether a rendered prompt ends inside reasoning, so that its reply needs `in_reasoning`."""
    return bool(_OPEN_AT_END.search(prompt.rstrip()))


def final_answer(reply: str, *, in_reasoning: bool = False) -> str | None:
    """The reply without its reasoning, or None if that never closes.

    `in_reasoning` says that the prompt opened the reasoning, with any of the known marks.
    """
    reply = reply.replace("\r\n", "\n")
    if _has_channels(reply):
        return _final_channel(reply)
    if reply.rstrip().endswith("<|return|>"):  # the prompt opened the final channel
        reply = reply.rstrip().removesuffix("<|return|>")
    marks = _MISTRAL if _is_mistrals(reply, in_reasoning) else _THINK
    return _after_reasoning(reply, marks, in_reasoning)


def _is_in_code(reply: str, mark: re.Match[str], since: int = 0) -> bool:
    return reply.count(_FENCE, since, mark.start()) % 2 == 1


def _has_channels(reply: str) -> bool:
    if _FIRST_HEADER.match(reply) or _BARE_ANALYSIS.match(reply):
        return True
    if reply.lstrip().startswith("analysis") and _BARE_FINAL in reply:
        return True
    later = _LATER_HEADER.search(reply)  # the prompt opened the first message
    return later is not None and not _is_in_code(reply, later)


def _final_channel(reply: str) -> str | None:
    if header := _FINAL_HEADER.search(reply):
        end = _MESSAGE_END.search(reply, header.end())
        return reply[header.end() : end.start() if end else None].lstrip(" ")
    _, found, answer = reply.partition(_BARE_FINAL)
    return answer.lstrip(" ") if found else None


def _is_mistrals(reply: str, in_reasoning: bool) -> bool:
    """Whether the reply's first mark is one of Mistral's."""
    own = _first_mark(reply, _MISTRAL)
    if own is None:
        return in_reasoning and _THINK.closing not in reply and _MISTRAL.closing in reply
    other = _first_mark(reply, _THINK)
    if other is not None and other.start() < own.start():
        return False
    return not _is_in_code(reply, own) or (in_reasoning and _THINK.closing not in reply)


def _first_mark(reply: str, marks: _Marks) -> re.Match[str] | None:
    return marks.opening.search(reply) or marks.lone_closing.search(reply)


def _after_reasoning(reply: str, marks: _Marks, in_reasoning: bool) -> str | None:
    start = 0  # of the answer
    if in_reasoning or (not marks.opening.search(reply) and marks.lone_closing.search(reply)):
        if marks.closing not in reply:
            return None
        start = reply.index(marks.closing) + len(marks.closing)
    while opening := marks.opening.search(reply, start):
        if _is_in_code(reply, opening, since=start):
            break
        if (closing := reply.find(marks.closing, opening.end())) < 0:
            return None
        before, end = reply[start : opening.start()], closing + len(marks.closing)
        if _FENCE in before and not reply[end : end + _AFTERTHOUGHT_SPAN].strip():
            return before  # the answer came first, and nothing follows the afterthought
        start = end
    return reply[start:].lstrip(" ") if start else reply
