"""A user's functions as tools: their schemas, and the result of each call as a message."""

import copy
import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.calling import Caller
from ..common.errors import InputError, SandboxError
from ..common.messages import Message, Messages
from ..environments.environment import Tool
from ..models.tool_messages import Schema, ToolCall, parameters_of, types_of
from ..rewards.feedback import shorten

logger = logging.getLogger(__name__)

# `object` is missing, because a schema says that of every class that it does not know.
_PYTHON_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "null": (type(None),),
}
_LONGEST_TOKEN = 64  # characters; a text with more for each token of room is not even tokenized
_SHORTEST_CUT = 40  # characters
_CUT_NOTE = "\n[too long; its middle was cut]"
_logged: set[tuple[str, str]] = set()  # the module and name of each tool that has raised


def tool_schemas(tools: Sequence[Tool]) -> list[Schema]:
    """What a model is told of these functions. Raises `InputError` for one that is no tool."""
    schemas = [_schema_of(tool) for tool in tools]
    names = [schema["function"]["name"] for schema in schemas]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"two tools are named {name}; a model could call only one of them")
    return schemas


def _schema_of(tool: Tool) -> Schema:
    from transformers.utils.chat_template_utils import get_json_schema

    if not callable(tool) or not getattr(tool, "__name__", "").isidentifier():
        raise InputError(f"a tool must be a function or method with a name, not {tool!r:.80}")
    try:
        schema = get_json_schema(tool)
    except Exception as error:  # its own two kinds, and whatever a wrong type hint raises
        raise InputError(
            f"{tool.__name__} cannot be a tool: {str(error).rstrip('!')}. A tool needs a type hint "
            "on each parameter, and a docstring that describes each under `Args:`"
        ) from None
    for parameter in inspect.signature(tool).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(
                f"{tool.__name__} cannot be a tool: a model passes each argument by its own name, "
                f"which the parameter `{parameter.name}` does not allow"
            )
    return schema


@dataclass(frozen=True)
class Result:
    """What came of one call."""

    message: Message
    is_error: bool = False


def error_result(cause: str, call: ToolCall | None = None) -> Result:
    """An error in TRL's words. A malformed call is None, and its result has no name."""
    return Result(_result_message(str({"error": cause}), call), is_error=True)


class Toolbox:
    """The tools of one attempt."""

    def __init__(self, tools: Sequence[Tool], caller: Caller) -> None:
        self.schemas = tool_schemas(tools)
        self._tools = {tool.__name__: tool for tool in tools}
        self._caller = caller

    async def run(self, call: ToolCall) -> Result:
        """Whatever is wrong with the call, or goes wrong in the tool, is told to the model."""
        name = call["function"]["name"]
        if name not in self._tools:
            return error_result(f"Tool {name} not found.", call)
        tool = self._tools[name]
        try:
            arguments = self._checked(tool, call["function"]["arguments"])
        except TypeError as error:
            return error_result(f"{name}(): {error}", call)
        try:
            return Result(_result_message(_as_text(await self._caller(tool, **arguments)), call))
        except SandboxError:  # that is not the model's doing, so it must not shape a reward
            raise
        except (Exception, SystemExit) as error:
            _log_once(tool)
            return error_result(str(error) or type(error).__name__, call)

    def _checked(self, tool: Tool, given: dict[str, Any]) -> dict[str, Any]:
        """A copy of the arguments, which the tool may change. Raises `TypeError` for wrong ones."""
        signature = inspect.signature(tool)
        signature.bind(**given)
        parameters = parameters_of(tool.__name__, self.schemas)
        arguments = copy.deepcopy(given)
        for key, value in given.items():
            if value is not None or signature.parameters[key].default is not None:
                arguments[key] = _of_right_type(key, arguments[key], parameters[key])
        return arguments


def fitted_results(
    results: Messages, room: int, count_tokens: Callable[[Messages], int]
) -> Messages | None:
    """The results, whole if they leave any of `room` to the model. Else cut to leave it half.

    None if they cannot be cut that far.
    """
    longest = max(len(result["content"]) for result in results)
    limit = min(longest, _LONGEST_TOKEN * room)
    while limit >= min(longest, _SHORTEST_CUT):
        cut = [_cut(result, limit) for result in results]
        tokens = count_tokens(cut)
        if tokens <= (room - 1 if limit == longest else room // 2):
            return cut
        limit = min(limit * (room // 2) // max(tokens, 1), limit * 9 // 10, limit - 1)
    return None


def _cut(result: Message, limit: int) -> Message:
    text = result["content"]
    return result | {"content": shorten(text, limit) + _CUT_NOTE} if len(text) > limit else result


def _of_right_type(key: str, value: Any, parameter: dict[str, Any]) -> Any:
    """The value, or the same number in the type that is wanted."""
    types = types_of(parameter)
    if types and set(types) <= set(_PYTHON_TYPES):
        is_right = any(type(value) in _PYTHON_TYPES[name] for name in types)
        value = value if is_right else _converted(key, value, types)
    if value is not None and value not in parameter.get("enum", [value]):
        raise TypeError(f"{key} must be one of {parameter['enum']}, not {value!r:.80}")
    return value


def _converted(key: str, value: Any, types: list[str]) -> int | str:
    if "integer" in types and isinstance(value, float) and value.is_integer():
        return int(value)
    if "string" in types and type(value) in (int, float):
        return str(value)
    raise TypeError(f"{key} must be of type {' or '.join(types)}, not {value!r:.80}")


def _as_text(value: Any) -> str:
    """As `str` gives it. As in TRL, a tool may also return a list of text blocks."""
    blocks = value if isinstance(value, list) else []
    if blocks and all(isinstance(block, dict) and block.get("type") == "text" for block in blocks):
        return "".join(str(block.get("text", block)) for block in blocks)
    return str(value)


def _result_message(text: str, call: ToolCall | None) -> Message:
    name = call["function"]["name"] if call else ""
    message = {"role": "tool", "name": name, "content": text.encode(errors="replace").decode()}
    return message | {"tool_call_id": call["id"]} if call and "id" in call else message


def _log_once(tool: Tool) -> None:
    """Call it while the exception is being handled."""
    key = (tool.__module__, getattr(tool, "__qualname__", tool.__name__))
    if key not in _logged:
        _logged.add(key)
        logger.warning(
            f"the tool {tool.__name__} raised an exception. The model is told its message; later "
            "ones are only counted",
            exc_info=True,
        )
