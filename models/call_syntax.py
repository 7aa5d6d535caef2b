"""The ways in which models write tool calls, and which of them a sample of a template's shows.

Most put JSON, Python or tags between two marks. Those are read here, since an argument must come
through exactly: also its indentation, and a closing mark inside it. TRL's parsers read the rest.
"""

import ast
import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..common.python_source import parse_module
from .tool_messages import ToolCall, tool_call

# What a sample call is made of.
NAME, FIRST_KEY, FIRST_VALUE, LAST_KEY, LAST_VALUE = (
    "sample_name",
    "sample_first",
    "SampleFirstValue",
    "sample_last",
    "SampleLastValue",
)
MARK = re.compile(r"<[^<>\s]+>|</?｜[^<>]+>|\[/?[A-Z_]+\]")
RECIPIENT = "to=functions."  # gpt-oss addresses a message to a tool

# Llama 3 writes a call without any mark.
_BARE_JSON = (
    r'(?:<\|python_tag\|>|(?<!<\|python_tag\|>))(?=\{(?:"type": "function", )?'
    r'"name":\s*"[^"]*",\s*"(?:parameters|arguments)")'
)
_NAMED_JSON = re.compile(r"\s*(?P<name>[\w.-]+)[^{]*(?P<arguments>\{.*\})[^}]*", re.DOTALL)
_JSON_NAMES = {"true": True, "false": False, "null": None}
_MOST_ENDS = 32  # closing marks that are tried for one call, as all but one may be in a string
_MOST_FAILURES = 32  # in one turn; a model that repeats a mark endlessly must not hold up others
UNREADABLE = (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError)


@dataclass
class Calls:
    """What a reply holds."""

    prose: str = ""  # all that is no call, with the text of malformed ones
    calls: list[ToolCall] = field(default_factory=list)
    malformed: list[str] = field(default_factory=list)  # what is wrong with each


class CallSyntax(ABC):
    """One way to write calls."""

    opening: re.Pattern[str]  # where a call begins

    @abstractmethod
    def read(self, text: str) -> Calls:
        """The calls in a text that has no reasoning."""


@dataclass(frozen=True)
class MarkedCalls(CallSyntax):
    """Calls after an opening mark. They end at the closing mark, the next call, or the end."""

    opening: re.Pattern[str]
    closing: str
    read_body: Callable[[str], list[ToolCall]]  # raises one of `UNREADABLE`

    def read(self, text: str) -> Calls:
        """The calls in a text that has no reasoning."""
        found, place, failures = Calls(), 0, 0
        while failures < _MOST_FAILURES and (opening := self.opening.search(text, place)):
            found.prose += text[place : opening.start()]
            ends = self._ends_after(opening)
            try:
                calls, place = self._first_readable(opening, ends)
                found.calls += calls
            except UNREADABLE as error:
                failures += 1
                is_in_code = found.prose.count("```") % 2 == 1  # code may hold the mark as text
                place = max(opening.end(), opening.start() + 1) if is_in_code else ends[0].end()
                found.prose += text[opening.start() : place]
                found.malformed += [] if is_in_code else [str(error)]
        found.prose += text[place:]
        return found

    def _ends_after(self, opening: re.Match[str]) -> list[re.Match[str]]:
        """Where the call that begins here may end, nearest first."""
        choices = [re.escape(self.closing), f"(?={self.opening.pattern})", r"\Z"]
        end = re.compile("|".join(filter(None, choices)))
        is_bare = opening.string.startswith("{", opening.end())  # it would end where it begins
        return list(
            itertools.islice(end.finditer(opening.string, opening.end() + is_bare), _MOST_ENDS)
        )

    def _first_readable(
        self, opening: re.Match[str], ends: list[re.Match[str]]
    ) -> tuple[list[ToolCall], int]:
        """The calls up to the nearest end at which they can be read, and the place after it."""
        errors = []
        for end in ends:
            try:
                if calls := self.read_body(opening.string[opening.end() : end.start()]):
                    return calls, end.end()
                raise ValueError("it is empty")
            except UNREADABLE as error:
                errors.append(error)
        raise errors[0]


@dataclass(frozen=True)
class ParsedCalls(CallSyntax):
    """Calls that transformers reads by the field `tool_calls` of a response template."""

    opening: re.Pattern[str]
    calls_field: dict[str, Any]

    def read(self, text: str) -> Calls:
        """The calls in a text that has no reasoning."""
        from transformers.utils.chat_parsing import parse_response

        prose = {"content": "text", "repeats": True, "join": ""}
        fields = {"tool_calls": self.calls_field, "content": prose}
        try:
            message = parse_response(text, {"start_anchor": "\0", "fields": fields}, prefix="")
            calls = [checked_call(call) for call in message.get("tool_calls", [])]
        except UNREADABLE as error:
            return Calls(text, malformed=[str(error).partition("\n")[0]])
        prose = message.get("content", "")
        return Calls(prose, calls, ["it cannot be read" for _ in self.opening.findall(prose)])


def checked_call(written: Any) -> ToolCall:
    """The call that a JSON object stands for, under any of the usual keys."""
    if isinstance(written, dict) and isinstance(written.get("function"), dict):
        written = written["function"]
    if not isinstance(written, dict) or not isinstance(written.get("name"), str):
        raise ValueError('it must be a JSON object with a "name"')
    arguments = written.get("arguments", written.get("parameters"))
    if isinstance(arguments, str):
        arguments = json.loads(arguments or "{}")
    if not isinstance(arguments, dict | None):
        raise ValueError("its arguments must be a JSON object")
    # Arguments are stored and sent as JSON, which has no NaN, no sets and no lone surrogates.
    text = json.dumps([written["name"], arguments or {}], ensure_ascii=False, allow_nan=False)
    return tool_call(*json.loads(text.encode(errors="replace")))


def _read_json(body: str) -> list[ToolCall]:
    """`{"name": "add", "arguments": {"a": 1}}`, or several, in a list or not."""
    calls, rest = [], body.strip()
    while rest:
        value, end = json.JSONDecoder().raw_decode(rest)
        calls += map(checked_call, value if isinstance(value, list) else [value])
        rest = rest[end:].lstrip(",; \n")
    return calls


def _read_named_json(body: str) -> list[ToolCall]:
    """`add[ARGS]{"a": 1}`, with any separator."""
    if not (call := _NAMED_JSON.fullmatch(body)):
        raise ValueError("it must be a name, and then a JSON object")
    return [checked_call(call.groupdict())]


class _JsonNames(ast.NodeTransformer):
    """Templates write the values in a Python call as JSON, with `true` for `True`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_NAMES[node.id]) if node.id in _JSON_NAMES else node


def _read_python(body: str) -> list[ToolCall]:
    """`add(a=1)`, or several, in a list or on lines of their own. Nothing is run."""
    calls = []
    for statement in parse_module(body.strip()).body:
        value = statement.value if isinstance(statement, ast.Expr) else statement
        for call in value.elts if isinstance(value, ast.List | ast.Tuple) else [value]:
            if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
                raise ValueError("it must be written as name(argument=value)")
            arguments = {item.arg: _literal(item) for item in call.keywords}
            calls.append(checked_call({"name": ast.unparse(call.func), "arguments": arguments}))
    return calls


def _literal(argument: ast.keyword) -> Any:
    try:
        return ast.literal_eval(_JsonNames().visit(argument.value))
    except ValueError:  # its message holds an address, which differs from run to run
        raise ValueError(f"the value of {argument.arg} must be a literal") from None


class _TagReader:
    """`<function=add> <parameter=a>1</parameter> </function>`, with the tags of a sample."""

    def __init__(self, body: str) -> None:
        """`body` is that of the sample call. Raises `ValueError` if its values are in no tags."""
        words = "|".join((NAME, FIRST_KEY, FIRST_VALUE, LAST_KEY, LAST_VALUE))
        start, after_name, after_key, between, _, end = re.split(words, body)
        value_end, is_tag, key_start = between.partition(">")
        if not is_tag or not end.startswith(value_end):
            raise ValueError("the values are in no tags")
        value_end, key_start = value_end + ">", key_start.strip()
        # A value may have a line break of the template's on each side. Other whitespace is its own.
        padding = r"\n?" if after_key.endswith("\n") else ""
        self._start = re.compile(
            _loosely(start) + r'(?P<name>[^\s<>"]+)' + _loosely(after_name.replace(key_start, ""))
        )
        # DeepSeek's tag says `string="true"` or `string="false"`.
        before_value = _loosely(after_key).removesuffix(r"\s*").replace("true", r"\w+")
        self._argument = re.compile(
            rf'{_loosely(key_start)}(?P<key>[^<>"\n]+){before_value}'
            rf"{padding}(?P<value>.*?){padding}{re.escape(value_end.strip())}\s*",
            re.DOTALL,
        )
        self._end = re.compile(_loosely(end.removeprefix(value_end)))

    def __call__(self, body: str) -> list[ToolCall]:
        calls, place = [], 0
        while place < len(body):
            if not (start := self._start.match(body, place)):
                raise ValueError("it must begin with the tool's name")
            arguments, place = {}, start.end()
            while argument := self._argument.match(body, place):
                arguments[argument["key"]], place = argument["value"], argument.end()
            if not (end := self._end.match(body, place)):
                raise ValueError("a tag is missing or not closed")
            calls.append(tool_call(start["name"], arguments))
            place = end.end()
        return calls


def _loosely(text: str) -> str:
    """A pattern for this text with any whitespace around its words."""
    return r"\s*".join(["", *map(re.escape, text.split()), ""])


# The convention of Hermes and Qwen, which a model is told of if its template has none.
COMMON_SYNTAX = MarkedCalls(re.compile("<tool_call>"), "</tool_call>", _read_json)


def syntaxes_for(sample: str, response_template: Any = None) -> Iterator[CallSyntax]:
    """The syntaxes that a template may have, if it writes the sample call so. Likeliest first."""
    before, after = sample.partition(NAME)[0], sample.partition(LAST_VALUE)[2]
    first_mark = RECIPIENT if RECIPIENT in before else next(iter(MARK.findall(before)), "")
    last_mark = next(reversed(MARK.findall(after)), "")
    opening = re.compile(re.escape(first_mark) or _BARE_JSON)
    for read_body in (_read_json, _read_python):
        yield MarkedCalls(opening, last_mark, read_body)
    body = sample[sample.index(first_mark) + len(first_mark) : sample.rindex(last_mark)]
    try:
        yield MarkedCalls(opening, last_mark, _TagReader(body))
    except ValueError:
        yield MarkedCalls(opening, last_mark, _read_named_json)
    for template in [response_template, *_trl_response_templates()]:
        if isinstance(template, dict) and "tool_calls" in template.get("fields", {}):
            yield ParsedCalls(opening, template["fields"]["tool_calls"])


def _trl_response_templates() -> list[Any]:
    """TRL assigns one only to a chat template that it knows letter for letter. We try them all."""
    from trl import chat_template_utils

    return [
        value for name, value in vars(chat_template_utils).items() if name.endswith("_template")
    ]
