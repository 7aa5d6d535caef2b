"""Writes an attempt and its outcome into a node."""

import re

from ..common.hashing import stable_hash
from ..environments.trial import Outcome
from ..rewards.verdict import Verdict
from .attempt import Played
from .repeats import is_repeat
from .tree import Node

_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b", re.MULTILINE)


def record(node: Node, played: Played, outcome: Outcome) -> None:
    """Fill in all but the node's reward and its feedback."""
    reply = played.reply
    node.prompt_ids, node.completion_ids = reply.prompt_ids, reply.completion_ids
    node.sampler_logprobs, node.mask, node.version = reply.logprobs, reply.mask, reply.version
    node.response, node.truncated, node.code = reply.text, reply.truncated, played.trial.made
    node.tool_calls, node.tool_errors = reply.tool_calls, reply.tool_errors
    node.messages = reply.messages if reply.tool_calls else []
    node.repeated = _repeats(played)

    if verdict := outcome.verdict:
        node.status, node.passed, node.total = verdict.status, verdict.passed, verdict.total
        node.reason, node.judge = verdict.reason_given(reply.truncated), verdict.judge
    if outcome.solved:
        node.status, node.reason = "pass", "passed"
    elif verdict and not verdict.solved:
        node.failure_kind = _kind_of_failure(verdict)
    else:  # no test says how it failed, so each different attempt is a kind of its own
        node.status, node.reason = "fail", "truncated" if reply.truncated else "wrong_answer"
        node.failure_kind = f"{stable_hash(node.code, repr(played.tool_messages)):016x}"


def _repeats(played: Played) -> bool:
    """Whether an earlier attempt on its path made the same. For code, layout does not count."""
    made, history = played.trial.made, played.past.history
    if played.environment.runs_tests:
        return is_repeat(made, (turn.code for turn in history))
    calls = played.tool_messages
    return bool(made or calls) and any((made, calls) == (one.code, one.calls) for one in history)


def _kind_of_failure(verdict: Verdict) -> str:
    """Equal for answers that fail the same tests in the same way, whatever values they give."""
    messages = {"": verdict.error, **verdict.failures}
    raised = sorted((name, _EXCEPTION.findall(text)[:1]) for name, text in messages.items())
    return f"{stable_hash(verdict.reason, verdict.passing, raised):016x}"
