"""Takes a model's reasoning off its reply, in linear time.

Most families put it between two marks, and gpt-oss in a channel of its own. A mark that stands
inside a code fence is text.
"""

import re
from dataclasses import dataclass, replace

_FENCE = "```"
_AFTERTHOUGHT_SPAN = 200  # characters after some reasoning in which an answer must begin
_PROMPT_END = 200  # characters at the end of a prompt in which it may open the reasoning


@dataclass(frozen=True)
class _Marks:
    """A pair of marks around reasoning."""

    opening_text: str
    closing: str
    opening: re.Pattern[str]  # the opening mark, where it begins reasoning
    lone_closing: re.Pattern[str]  # the closing mark, where it ends what the prompt opened


def _tags(name: str, where: str = "^") -> _Marks:
    """Tags that prose may also speak of, so they count only at the ends of a line."""
    return _Marks(
        opening_text=f"<{name}>",
        closing=f"</{name}>",
        opening=re.compile(rf"{where}[ \t]*<{name}>", re.MULTILINE),
        lone_closing=re.compile(rf"</{name}>(?=[ \t]*(?:$|```|<answer>))", re.MULTILINE),
    )


def _tokens(opening: str, closing: str) -> _Marks:
    """Marks that occur nowhere else, unless they are quoted."""
    starts = r"(?:^|(?<=[.!?>])|(?<=>assistant))"
    return _Marks(
        opening_text=opening,
        closing=closing,
        opening=re.compile(rf"{starts}[ \t]*{re.escape(opening)}", re.MULTILINE),
        lone_closing=re.compile(rf"""(?<!['"`]){re.escape(closing)}(?!['"]|`(?!``))"""),
    )


_NEVER = re.compile(r"(?!)")
_THINK = _tags("think")
_FAMILIES = (
    _THINK,
    *(_tags(name, where=r"\A\n*") for name in ("thinking", "thought", "reasoning")),
    _tokens("[THINK]", "[/THINK]"),  # Mistral
    _tokens("<|channel>", "<channel|>"),  # Gemma 4
    _tokens("<seed:think>", "</seed:think>"),  # Seed-OSS
    _tokens("<mm:think>", "</mm:think>"),  # MiniMax M3
    _tokens("<ifm|think>", "</ifm|think>"),  # K2 Horizon
    _tokens("◁think▷", "◁/think▷"),  # Kimi
    _tokens("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    _tokens("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    _tokens("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    _tokens("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    _tokens("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),  # PLaMo
    # These close every message alike, so a lone closing mark says nothing about reasoning.
    replace(_tokens("<|content_thinking|>", "<|end_message|>"), lone_closing=_NEVER),  # Inkling
    replace(_tokens("to=self<|message|>", "<|eom|>"), lone_closing=_NEVER),  # Muse
)

# Some families put marks around the answer too.
_ANSWER_START = re.compile(
    r"\s*(?:<\|START_(?:RESPONSE|TEXT)\|>|<\|open\|>response<\|sep\|>|<\|begin_of_solution\|>"
    r"|(?:<\|message_model\|>)?<\|content_text\|>|(?:<\|start\|>assistant )?to=user<\|message\|>)"
)
_ANSWER_ENDS = (
    *("<|END_RESPONSE|>", "<|END_TEXT|>", "<|end_of_solution|>", "<|end_message|>", "<|return|>"),
    *("<|close|>response<|sep|><|close|>message<|sep|>", "<turn|>", "<seed:eos>"),
)

# gpt-oss writes messages, each to a channel. Its prompt ends with `<|start|>assistant`.
_CHANNEL_PROMPT = "<|start|>assistant"
_ANALYSIS = "<|channel|>analysis<|message|>"
_FIRST_HEADER = re.compile(r"\s*(?:<\|start\|>assistant)?(?: ?to=[\w.]+)?<\|channel\|>")
_LATER_HEADER = re.compile(r"<\|end\|>\s*<\|start\|>assistant")
_FINAL_HEADER = re.compile(r"<\|channel\|> ?final\b[^\n]{0,80}?<\|message\|>")
_MESSAGE_END = re.compile(r"<\|(?:return|end|call)\|>(?=\s*(?:\Z|<\|(?:start|endoftext)\|>))")
# Decoded without its special tokens, such a reply reads "analysisWe need ...assistantfinalHere is".
_BARE_ANALYSIS = re.compile(r"\s*analysis(?=[A-Z][a-z']* [a-z])")
_BARE_FINAL = "assistantfinal"

# A prompt may end with an opening mark, or with one and the first words of the reasoning.
_OPENINGS = "|".join(map(re.escape, (_ANALYSIS, *(marks.opening_text for marks in _FAMILIES))))
_OPEN_AT_END = re.compile(rf"(?:{_OPENINGS})\s*\Z|(?<![ '\"`])(?:{_OPENINGS})[\w\s,.']*\Z")


def opens_reasoning(prompt: str) -> bool:
    """Whether a rendered prompt ends inside reasoning, so that its reply needs `in_reasoning`."""
    return bool(_OPEN_AT_END.search(prompt[-_PROMPT_END:]))


def always_reasons(prompt: str) -> bool:
    """Whether the reply to a rendered prompt begins with reasoning, whoever opens that."""
    return opens_reasoning(prompt) or prompt.endswith(_CHANNEL_PROMPT)


def final_answer(reply: str, *, in_reasoning: bool = False) -> str | None:
    """The reply without its reasoning, or None if that never closes.

    `in_reasoning` says that the prompt opened the reasoning, with any of the known marks.
    """
    reply = reply.replace("\r\n", "\n")
    if _has_channels(reply):
        return _final_channel(reply)
    answer = _after_reasoning(reply, _marks_in_use(reply, in_reasoning), in_reasoning)
    return answer and _unwrapped(answer)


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


def _marks_in_use(reply: str, in_reasoning: bool) -> _Marks:
    """The family of the reply's first mark."""
    positions: dict[_Marks, int] = {}
    for marks in _FAMILIES:
        if marks.opening_text not in reply and marks.closing not in reply:
            continue
        first = marks.opening.search(reply) or marks.lone_closing.search(reply)
        if first and (marks is _THINK or not _is_in_code(reply, first)):
            positions[marks] = first.start()
    if positions:
        return min(positions, key=positions.__getitem__)
    closed = (marks for marks in _FAMILIES if marks.closing in reply)
    return next(closed, _THINK) if in_reasoning else _THINK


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


def _unwrapped(answer: str) -> str:
    """The answer without the marks around it."""
    if start := _ANSWER_START.match(answer):
        answer = answer[start.end() :]
    for end in _ANSWER_ENDS:
        if answer.rstrip().endswith(end):
            return answer.rstrip().removesuffix(end)
    return answer
