"""The model's part of an attempt: its turns, with the results of its tool calls between them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..common.calling import Caller
from ..common.hashing import stable_hash
from ..common.messages import Messages
from ..models.turn_reading import Said
from .model import Model, Reply
from .toolbox import Result, Tool, Toolbox, error_result

_NO_CALLS_LEFT = "This call was not run: you have no tool calls left. Give your answer."


async def take_turns(
    model: Model,
    conversations: Iterable[Messages],
    tools: Sequence[Tool],
    seed: int,
    call: Caller,
) -> Reply | None:
    """Answer the first conversation that fits the context; None if none does.

    The attempt ends with a turn that calls no tool, with one that is cut off or leaves no room for
    its results, or with one that calls a tool after `max_tool_calls` have been made.
    """
    if not tools:
        reply = await model.solution(conversations, seed)
        return reply and replace(reply, messages=[{"role": "assistant", "content": reply.text}])

    toolbox = Toolbox(tools, call)
    exchange = model.exchange(toolbox.schemas)
    if not await exchange.take_first_turn(conversations, seed):
        return None
    calls = errors = 0
    out_of_calls = out_of_room = False
    for turn in itertools.count(1):
        if exchange.reply.truncated or not exchange.said.has_calls:
            break
        calls_left = exchange.sampling.max_tool_calls - calls
        if out_of_calls := calls_left <= 0:
            break
        results = await _results(toolbox, exchange.said, calls_left)
        calls += len(results[:calls_left])
        errors += sum(result.is_error for result in results[:calls_left])
        messages = [result.message for result in results]
        if out_of_room := not await exchange.take_next_turn(messages, stable_hash(seed, turn)):
            break
    return replace(
        exchange.reply,
        truncated=exchange.reply.truncated or out_of_room,
        tool_calls=calls,
        tool_errors=errors,
        out_of_calls=out_of_calls,
    )


async def _results(toolbox: Toolbox, said: Said, calls_left: int) -> list[Result]:
    """A result for each call of a turn. They run in order, as one may build on another."""
    calls = said.message.get("tool_calls", [])
    results = [await toolbox.run(call) for call in calls[:calls_left]]
    results += [error_result(_NO_CALLS_LEFT, call) for call in calls[calls_left:]]
    return results + [error_result(f"Malformed tool call: {cause}") for cause in said.malformed]
