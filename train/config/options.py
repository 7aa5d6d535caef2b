"""Our own training options, in groups. A function takes the group that it reads.

An option made with `same_as` is declared elsewhere: by a piece, or by `EvalSettings`.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SkipValidation,
)

from ...common.options import Condition, option, same_as
from ...evaluation.records import EvalSettings, FeedbackMode
from ...rewards.checks import DEFAULT_REPEATS, TIME_FACTOR, TIME_FLOOR
from ...rewards.informative.reward import DEFAULT_REWARD
from ...rewards.options import ScorerOptions
from ...rollout.allocation import DistinctFailures
from ..algorithms.adaptive_order import AdaptiveOrder
from ..algorithms.distillation import RepairDistillation, Sdpo
from ..algorithms.group_relative import Murphy
from ..algorithms.losses import DapoLoss
from .sampler_options import OneOrMore, SamplerOptions

if TYPE_CHECKING:
    Code = CodeList = Any
else:  # what the command line gives. From Python, these options also take classes and objects.
    Code = SkipValidation[str | None]
    CodeList = list[SkipValidation[str]]
ENVIRONMENT_OPTIONS = ("environment", "environment_factory")  # two ways to give one piece
_PIECE_OPTIONS = ("task_sampler", "allocation", "retry_view", "algorithm", "loss")
CODE_OPTIONS = (*_PIECE_OPTIONS, *ENVIRONMENT_OPTIONS, "eval_retry_view", "reward_funcs", "tools")
FILE_OPTIONS = ("templates", "train_task_ids")  # they name a file of data

_BINARY = Condition("`reward: binary`", lambda args: args.reward == "binary")
_OVERLONG = Condition("`overlong_buffer`", lambda args: args.overlong_buffer)

_of_task_sampler = partial(same_as, AdaptiveOrder, piece="task_sampler")
_of_allocation = partial(same_as, DistinctFailures, piece="allocation")
_of_algorithm = partial(same_as, Murphy, piece="algorithm")
_of_loss = partial(same_as, DapoLoss, piece="loss")
_of_evaluation = partial(same_as, EvalSettings)


@dataclass
class TaskOptions:
    """Tasks and prompts. A run knows these by their content, so their paths may change."""

    train_tasks: OneOrMore = option(
        None,
        "One or more sets: names, hub ids, files or folders, with any `:split`.",
        may_change=True,
    )
    eval_tasks: str | None = option(
        None,
        "Evaluated before training, every `eval_steps` and at the end; `none` for no evaluation.",
        may_change=True,
    )
    train_task_ids: str | None = option(
        None,
        "A file that lists the tasks to train on, such as `murphy tasks screen` writes.",
        may_change=True,
    )
    max_train_tasks: PositiveInt | None = option(
        None, "Take this many of each set, picked by their ids.", may_change=True
    )
    max_eval_tasks: PositiveInt | None = option(
        None, "Take this many, picked by their ids.", may_change=True
    )
    allow_overlap: bool = option(
        False, "Train although evaluation tasks are in the training set.", may_change=True
    )
    prompt_style: Literal["instruct", "complete"] = _of_evaluation("prompt_style")
    templates: str | None = _of_evaluation("templates", None, may_change=True, rule=None)


@dataclass
class TaskSamplerOptions:
    """Arguments of the task sampler. Any of them makes `adaptive` the default one."""

    train_task_weights: list[float] = _of_task_sampler("train_task_weights", [])
    dynamic_sampling: bool = _of_task_sampler("dynamic_sampling")
    dynamic_sampling_rounds: int = _of_task_sampler("dynamic_sampling_rounds")
    set_aside_after: int | None = _of_task_sampler("set_aside_after")
    set_aside_steps: int = _of_task_sampler("set_aside_steps")


@dataclass
class PieceOptions:
    """The six pieces. Each takes a built-in's name or `file.py:name`, with any `(key=value)`."""

    task_sampler: Code = option(None, "Which tasks come next. `shuffled` or `adaptive`.")
    allocation: Code = option(None, "Which answers get how many retries. `fixed` or `distinct`.")
    retry_view: Code = _of_evaluation("retry_view", rule=None)
    algorithm: CodeList | None = option(
        None, "What is trained; several add up. `murphy`, `grpo`, `maxrl` or `sdpo`."
    )
    loss: Code = option(None, "What is minimised. Default: the one that `loss_type` names.")
    environment: Code = option(
        None, "What an attempt is: `code`, `edit` or `answer`. Default: each task's own."
    )
    environment_factory: Code = option(None, "In place of `environment`: a class in TRL's shape.")
    tools: CodeList = option([], "Functions that the model may call, each as `file.py:name`.")
    warm_start: list[str] = option(
        [],
        "Train with supervision in place of RL, on any of: `references`, `corrections` of the "
        "model's own failures, and the passing answers in a run's or an evaluation's folder.",
    )
    allow_code_changes: bool = option(
        False,
        "Continue a run although the code of a piece or a reward function has changed.",
        may_change=True,
    )


@dataclass
class RolloutOptions:
    """How trees are grown."""

    num_generations: list[int] = _of_allocation("num_generations")
    retry_parents: int | None = _of_allocation("retry_parents")
    rollout_budget: int | None = _of_allocation("rollout_budget")
    prompts_per_step: PositiveInt = option(8, "Over all ranks.")
    max_completion_length: int = _of_evaluation("max_completion_length", 1024)
    max_context_length: int | None = _of_evaluation("max_context_length")
    thinking: bool = _of_evaluation("thinking")
    response_prefix: str = _of_evaluation("response_prefix")
    temperature: PositiveFloat = option(1.0, "Of sampling and of the loss alike. Top-p is 1.")
    train_feedback: Literal["all", "visible"] = option(
        "visible", "Which tests' failures children see. With `all`, they can copy hidden values."
    )
    feedback_budget: int = _of_evaluation("feedback_budget")
    max_tool_calls: int = _of_evaluation("max_tool_calls")


@dataclass
class RewardOptions:
    """What an answer earns."""

    reward: Literal["fraction", "binary", "informative"] = option(
        DEFAULT_REWARD,
        "The share of tests passed, which pays for constants too; 1 only for all of them; or "
        "partial credit that pays nothing for a constant or a copy of shown values.",
    )
    fail_fast: bool = option(False, "Stop a suite at its first failure.", _BINARY)
    reward_funcs: CodeList = option(
        [], "Rewards to add, each as `file.py:name`, `module:name` or the built-in `signature`."
    )
    reward_weights: list[float] = option([], "One for each of `reward_funcs`. Default: 1.")
    overlong_buffer: NonNegativeInt = option(
        0, "An answer is penalised for reaching into this many last tokens."
    )
    overlong_penalty: PositiveFloat = option(1.0, "That penalty at the length limit.", _OVERLONG)
    repeat_penalty: NonNegativeFloat = option(0.0, "For a retry that repeats an earlier attempt.")
    reward_errors: Literal["raise", "missing"] = option(
        "raise",
        "When a reward function fails: save and end the run, or leave that answer out.",
        may_change=True,
    )


@dataclass
class TrainingScorerOptions(ScorerOptions):
    """Where and how tests are run. Without `reward_urls`, each rank starts its own server."""

    timeout_factor: PositiveFloat = option(
        TIME_FACTOR, "In training, a suite gets this times its reference's time."
    )
    timeout_floor: PositiveFloat = option(TIME_FLOOR, "But at least this many seconds.")
    check_repeats: PositiveInt = option(
        DEFAULT_REPEATS, "Runs of each reference, to find unstable tasks.", may_change=True
    )


@dataclass
class AlgorithmOptions:
    """Arguments of the algorithm."""

    credit: str = _of_algorithm("credit")
    gamma: float | None = _of_algorithm("gamma")
    scale_rewards: Literal["group", "none"] = _of_algorithm("scale_rewards")
    pruning: Literal["none", "intra", "inter"] = _of_algorithm("pruning")
    prune_keep: int = _of_algorithm("prune_keep")
    prune_mean_weight: float = _of_algorithm("prune_mean_weight")
    prune_std_weight: float = _of_algorithm("prune_std_weight")
    prune_first: bool = _of_algorithm("prune_first")
    mask_truncated_completions: bool = _of_algorithm("mask_truncated_completions")
    mask_truncated_baseline: bool = _of_algorithm("mask_truncated_baseline")
    distill_repairs: float = same_as(RepairDistillation, "distill_repairs", 0.0, piece="algorithm")
    teacher: Literal["live", "frozen", "ema"] = same_as(Sdpo, "teacher", piece="algorithm")
    teacher_update_rate: float = same_as(Sdpo, "teacher_update_rate", piece="algorithm")


@dataclass
class LossOptions:
    """Arguments of the loss, and how it is computed."""

    loss_type: Literal["grpo", "dr_grpo", "dapo", "cispo"] = option(
        "grpo", "TRL's name for `loss`.", piece="loss"
    )
    beta: float = _of_loss("beta")
    use_bias_correction_kl: bool = _of_loss("use_bias_correction_kl")
    epsilon: float = _of_loss("epsilon")
    epsilon_high: float | None = _of_loss("epsilon_high")
    importance_sampling_level: Literal["token", "sequence"] = _of_loss("importance_sampling_level")
    num_iterations: PositiveInt = option(1, "Steps that each rollout is used for.")
    pack_tokens: PositiveInt = option(
        4096, "Tokens in a packed row. Lower it to save memory.", may_change=True
    )


@dataclass
class EvalOptions:
    """Evaluation during training. It inherits thinking mode, lengths and prompts."""

    eval_iterations: int = _of_evaluation("iterations")
    eval_feedback: FeedbackMode = _of_evaluation("feedback")
    eval_retry_view: Code = option(None, "What a retry sees. Default: `retry_view`.")
    eval_reflect: bool = _of_evaluation("reflect")
    eval_repeats: int = _of_evaluation("repeats")
    eval_temperature: float = _of_evaluation("temperature", help="0 is greedy.")
    eval_top_p: float = _of_evaluation("top_p")


@dataclass
class RunOptions:
    """The run itself."""

    save_minutes: NonNegativeFloat = option(
        30.0, "Also save after this long; 0 turns that off.", may_change=True
    )
    wandb_group: str | None = option(None, "The W&B group.", may_change=True)
    dry_run: bool = option(
        False, "Print the options, the budgets and the memory plan, and stop.", may_change=True
    )
    gpus: str | None = option(
        None, "The GPUs to plan for, as count x GiB: `1x24`. Default: those here.", may_change=True
    )


@dataclass
class MurphyOptions(
    TaskOptions,
    TaskSamplerOptions,
    PieceOptions,
    RolloutOptions,
    RewardOptions,
    TrainingScorerOptions,
    AlgorithmOptions,
    LossOptions,
    SamplerOptions,
    EvalOptions,
    RunOptions,
):
    """All our own options."""
