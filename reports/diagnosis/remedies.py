"""What to call each fault, and which options to change for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .findings import Finding, Symptom
from .history import History


@dataclass(frozen=True)
class Change:
    """One option to change, as a sentence."""

    option: str
    # `{now}` stands for the run's value, in brackets, if it has one, and `{made}` for `code` or
    # `answer`.
    words: str
    unless: Any = ...  # the value, or the item of a list, with which a run has made this change
    conflicts_with: tuple[str, ...] = ()  # options that rule it out
    for_code: bool | None = None  # True: only where tests judge code. False: only elsewhere.


_PREFIX = Change(
    "response_prefix",
    "With an open Python fence as `response_prefix`, a reply is one code block and ends with it.",
    unless="```python\n",
    conflicts_with=("thinking", "tools"),
    for_code=True,
)
_INFORMATIVE = Change(
    "reward",
    "Go back to the default `reward: informative`, which pays nothing for constants or copies.",
    unless="informative",
)
_SOLVED_AT_1 = Change(
    "reward_funcs",
    "Where `reward_funcs` or `get_reward` judge, only a reward of 1 or more counts as solved.",
    for_code=False,
)
_LOWER_RATE = Change("learning_rate", "Lower `learning_rate`{now}.")
_KL = Change("beta", "Raise `beta`{now} to hold the model near its start.")
_PENALTY = Change(
    "overlong_buffer", "With `overlong_buffer`{now}, answers that near the limit earn less."
)
_SET_ASIDE = Change("set_aside_after", "With `set_aside_after`{now}, such tasks rest for a while.")

# Each kind's title and changes, the gravest kind first.
KINDS: dict[str, tuple[str, Sequence[Change]]] = {
    "cheating": (
        "Answers try to cheat",
        [
            Change(
                "judge",
                "Keep `judge`{now} at `auto` or `sealed`; `murphy check` names tasks left shared.",
            ),
            Change("reward_funcs", "A function in `reward_funcs` can penalise the attempt."),
        ],
    ),
    "copying": (
        "Answers copy shown values",
        [
            _INFORMATIVE,
            Change(
                "train_feedback",
                "Go back to the default `train_feedback: visible`, which shows no hidden test.",
                unless="visible",
            ),
            Change(
                "train_tasks",
                "The `train_tasks` may be too hard; `murphy check` shows what a copy earns.",
            ),
        ],
    ),
    "reward_without_solves": (
        "Reward rises without solves",
        [
            Change(
                "reward",
                "Set `reward`{now} to `binary`, which pays only for solving.",
                unless="binary",
                for_code=True,
            ),
            _SOLVED_AT_1,
            Change(
                "reward_weights",
                "If a curve under `rewards/` is what rose, lower its part with `reward_weights`.",
            ),
        ],
    ),
    "sampler_gap": (
        "Sampler and trainer disagree",
        [
            Change(
                "vllm_importance_sampling_correction",
                "Turn `vllm_importance_sampling_correction` on.",
                unless=True,
            ),
            Change("lora_dropout", "Set `lora_dropout`{now} to 0.", unless=0),
            Change(
                "vllm_engine_kwargs",
                "Take any quantisation out of `vllm_engine_kwargs`, or off the server.",
            ),
            Change("max_logprob_gap", "Lower `max_logprob_gap`{now} to stop such a run."),
        ],
    ),
    "tool_errors": (
        "Tool calls mostly fail",
        [
            Change(
                "tools",
                "Each failed call's result names the cause. The model knows `tools` only by their "
                "names, type hints and docstrings, so say there what they take.",
            ),
            Change(
                "model_name_or_path",
                "If calls cannot be read, take a `model_name_or_path` trained to call tools.",
            ),
        ],
    ),
    "out_of_calls": (
        "Attempts run out of tool calls",
        [
            Change("max_tool_calls", "Raise `max_tool_calls`{now}."),
            Change("templates", "Say in the prompt or in `templates` how many calls there are."),
        ],
    ),
    "no_signal": (
        "Groups have no signal",
        [
            Change(
                "dynamic_sampling",
                "Set `dynamic_sampling: true` to replace such trees.",
                unless=True,
            ),
            Change(
                "num_generations",
                "Raise `num_generations`{now}, so that a group's answers differ more often.",
            ),
            Change(
                "reward_funcs",
                "With `signature` in `reward_funcs`, an answer that the tests can call earns more.",
                unless="signature",
                for_code=True,
            ),
        ],
    ),
    "truncation": (
        "Answers are truncated",
        [
            Change("max_completion_length", "Raise `max_completion_length`{now}."),
            _PREFIX,
            _PENALTY,
        ],
    ),
    "no_code": (
        "Replies hold no code",
        [
            _PREFIX,
            Change("templates", "Check that `templates` ask for a Python code block."),
        ],
    ),
    "repeated_retries": (
        "Retries repeat themselves",
        [
            Change(
                "retry_view",
                "Set `retry_view`{now} to `feedback`, which hides the failed {made} from a retry.",
                unless="feedback",
            ),
            Change("repeat_penalty", "Raise `repeat_penalty`{now}."),
        ],
    ),
    "entropy_collapse": (
        "Entropy has collapsed",
        [
            _LOWER_RATE,
            _KL,
            Change("temperature", "Raise `temperature`{now}."),
        ],
    ),
    "length_drift": (
        "Length is drifting",
        [
            Change(
                "loss_type",
                "Set `loss_type`{now} to `dr_grpo`, which favours no length.",
                unless="dr_grpo",
            ),
            _PENALTY,
            _KL,
        ],
    ),
    "timeouts": (
        "Answers time out",
        [
            Change(
                "timeout_factor", "If the examples are right but slow, raise `timeout_factor`{now}."
            ),
            Change("timeout_floor", "For short suites, raise `timeout_floor`{now}."),
            Change("workers", "On a busy machine, lower `workers`{now}."),
        ],
    ),
    "never_solved": (
        "Tasks are never solved",
        [
            Change(
                "train_tasks",
                "Add easier `train_tasks`, and see with `murphy check` that these can pass.",
                for_code=True,
            ),
            Change("train_tasks", "Add easier `train_tasks`.", for_code=False),
            _SOLVED_AT_1,
            Change(
                "warm_start",
                "Begin with a run under `warm_start: references`.",
                conflicts_with=("thinking",),
                for_code=True,
            ),
            _SET_ASIDE,
            Change(
                "train_task_ids", "Leave them out by `murphy tasks screen` and `train_task_ids`."
            ),
        ],
    ),
    "always_solved": (
        "Tasks are always solved",
        [
            Change("train_tasks", "Add harder `train_tasks`."),
            _SET_ASIDE,
        ],
    ),
    "time": ("One phase takes most of the time", []),  # its changes are the phase's
}

# How to shorten each phase, by its curve.
FASTER: dict[str, Sequence[Change]] = {
    "time/rollout": [
        Change("use_vllm", "Unless vLLM samples already, set `use_vllm`.", unless=True),
        Change("workers", "If tests are the wait, raise `workers`{now}.", for_code=True),
        Change("max_staleness", "With vLLM servers, `max_staleness`{now} lets sampling run ahead."),
    ],
    "time/sync": [
        Change("use_peft", "With `use_peft`, there is less to send.", unless=True),
        Change("prompts_per_step", "Raise `prompts_per_step`{now}, for fewer syncs."),
    ],
    "time/reference": [Change("beta", "With `beta: 0`, there is no reference to run.", unless=0)],
    "time/update": [
        Change("pack_tokens", "Raise `pack_tokens`{now} as far as memory allows."),
        Change("pruning", "With `pruning`{now}, fewer answers are trained."),
    ],
    "time/evaluation": [
        Change("eval_steps", "Raise `eval_steps`{now}.", unless=None),
        Change("max_eval_tasks", "Lower `max_eval_tasks`{now}."),
    ],
}


def finding_of(symptom: Symptom, history: History) -> Finding:
    """The symptom with its title, and with the changes that this run has not made yet."""
    title, changes = KINDS[symptom.kind]
    if symptom.kind == "length_drift" and symptom.figure < 1:  # answers shrink
        changes = [change for change in changes if change is not _PENALTY]
    advice = _advice(changes or FASTER[symptom.metric], history)
    remedy = " ".join(advice.values())
    return Finding(title=title, remedy=remedy, options=tuple(advice), **vars(symptom))


def time_advice(phase: str, history: History) -> str:
    """How to shorten that phase; empty if no option does."""
    return " ".join(_advice(FASTER.get(f"time/{phase}", ()), history).values())


def _advice(changes: Sequence[Change], history: History) -> dict[str, str]:
    config = dict(history.config)
    if history.total("calls"):  # its environment may bring tools that no option names
        config["tools"] = True
    advice = {}
    for change in changes:
        now = config.get(change.option)
        is_made = change.unless in (now if isinstance(now, list) else [now])
        is_ruled_out = any(config.get(option) for option in change.conflicts_with)
        if not is_made and not is_ruled_out and change.for_code in (None, history.has_code):
            value = "" if now is None else f" (now {now})"
            advice[change.option] = change.words.format(now=value, made=history.made)
    return advice
