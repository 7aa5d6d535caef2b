"""Our own training options, in groups. A function takes the group that it reads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ...evaluation.records import FeedbackMode
from ...rewards.feedback import DEFAULT_BUDGET
from ...rewards.informative.reward import DEFAULT_REWARD
from ...rollout.allocation import MAX_ROLLOUTS
from ..algorithms.adaptive_order import AdaptiveOrder
from ..algorithms.credit import RULES
from ..algorithms.distillation import RepairDistillation, Sdpo
from ..algorithms.group_relative import Murphy
from ..algorithms.losses import DapoLoss
from .declaration import FINITE, NOT_NEGATIVE, POSITIVE, Bounds, Condition, option
from .service_options import SamplerOptions, ScorerOptions

if TYPE_CHECKING:
    Code = CodeList = OneOrMore = Any
else:  # what the command line gives. From Python, these options also take classes and objects.
    Code, CodeList, OneOrMore = str | None, list[str] | None, list[str] | None
CODE_OPTIONS = (
    "task_sampler",
    "allocation",
    "retry_view",
    "algorithm",
    "loss",
    "eval_retry_view",
    "reward_funcs",
)
FILE_OPTIONS = ("templates", "train_task_ids")  # they name a file of data

_RETRIES = Condition("retries", lambda args: len(args.num_generations) > 1 or args.allocation)
_BINARY = Condition("`reward: binary`", lambda args: args.reward == "binary")
_CREDIT = Condition("a `credit` other than none", lambda args: args.credit != "none")
_PRUNING = Condition("`pruning`", lambda args: args.pruning != "none")
_INTER = Condition("`pruning: inter`", lambda args: args.pruning == "inter")
_MASKING = Condition("`mask_truncated_completions`", lambda args: args.mask_truncated_completions)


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
    max_train_tasks: int | None = option(
        None, "Take this many of each set, picked by their ids.", bounds=POSITIVE, may_change=True
    )
    max_eval_tasks: int | None = option(
        None, "Take this many, picked by their ids.", bounds=POSITIVE, may_change=True
    )
    allow_overlap: bool = option(
        False, "Train although evaluation tasks are in the training set.", may_change=True
    )
    prompt_style: Literal["instruct", "complete"] = option("instruct", "BigCodeBench's prompts.")
    templates: str | None = option(
        None, "A YAML file with your own prompt and feedback templates.", may_change=True
    )


def _of_task_sampler(default: Any, text: str, *needs: Condition, **rest: Any) -> Any:
    return option(default, text, *needs, piece="task_sampler", **rest)


@dataclass
class TaskSamplerOptions:
    """Arguments of the task sampler. Any of them makes `adaptive` the default one."""

    train_task_weights: list[float] = _of_task_sampler(
        [], "Each set's share of the prompts. Default: by its size.", bounds=POSITIVE
    )
    dynamic_sampling: bool = _of_task_sampler(
        AdaptiveOrder.dynamic_sampling, "Replace trees that have no signal by new tasks."
    )
    dynamic_sampling_rounds: int = _of_task_sampler(
        AdaptiveOrder.dynamic_sampling_rounds,
        "How often a step may do that, before it goes on with fewer trees.",
        Condition("`dynamic_sampling`", lambda args: args.dynamic_sampling),
        bounds=Bounds(above=0, below=100),
    )
    set_aside_after: int | None = _of_task_sampler(
        AdaptiveOrder.set_aside_after,
        "Rest a task after this many trees in a row were all solved at once, or never solved.",
        bounds=POSITIVE,
    )
    set_aside_steps: int = _of_task_sampler(
        AdaptiveOrder.set_aside_steps,
        "Steps before it is tried again.",
        Condition("`set_aside_after`", lambda args: args.set_aside_after),
        bounds=POSITIVE,
    )


@dataclass
class PieceOptions:
    """The five pieces. Each takes a built-in's name or `file.py:name`, with any `(key=value)`."""

    task_sampler: Code = option(None, "Which tasks come next. `shuffled` or `adaptive`.")
    allocation: Code = option(None, "Which answers get how many retries. `fixed` or `distinct`.")
    retry_view: Code = option(
        "dialogue", "What a retry sees: `dialogue`, `latest`, `feedback` or `blind`."
    )
    algorithm: CodeList = option(
        None, "What is trained; several add up. `murphy`, `grpo`, `maxrl` or `sdpo`."
    )
    loss: Code = option(None, "What is minimised. Default: the one that `loss_type` names.")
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

    num_generations: list[int] = option(
        [8, 8], "First answers, then children for each failure. `72` is GRPO.", piece="allocation"
    )
    retry_parents: int | None = option(
        None,
        "Retry only this many distinct failures a turn.",
        _RETRIES,
        bounds=POSITIVE,
        piece="allocation",
    )
    rollout_budget: int | None = option(
        None,
        "The most answers in a tree. Distinct failures are retried as far as it goes.",
        bounds=Bounds(above=0, at_most=MAX_ROLLOUTS),
        piece="allocation",
    )
    prompts_per_step: int = option(8, "Over all ranks.", bounds=POSITIVE)
    max_completion_length: int = option(1024, "Tokens an answer.", bounds=POSITIVE)
    max_context_length: int | None = option(
        None, "Prompt plus answer. Default: the model's own.", bounds=POSITIVE
    )
    thinking: bool = option(False, "The chat template's thinking mode.")
    response_prefix: str = option(
        "",
        "Begins every reply, and has no loss. If it opens a code block, the fence ends the reply.",
    )
    temperature: float = option(
        1.0, "Of sampling and of the loss alike. Top-p is always 1.", bounds=POSITIVE
    )
    train_feedback: Literal["all", "visible"] = option(
        "visible", "Which tests' failures children see. With `all`, they can copy hidden values."
    )
    feedback_budget: int = option(
        DEFAULT_BUDGET, "Characters of feedback for a child.", bounds=POSITIVE
    )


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
    reward_weights: list[float] = option(
        [], "One for each of `reward_funcs`. Default: 1.", bounds=FINITE
    )
    overlong_buffer: int = option(
        0, "An answer is penalised for reaching into this many last tokens.", bounds=NOT_NEGATIVE
    )
    overlong_penalty: float = option(
        1.0,
        "That penalty at the length limit.",
        Condition("`overlong_buffer`", lambda args: args.overlong_buffer),
        bounds=POSITIVE,
    )
    repeat_penalty: float = option(
        0.0, "For a retry with the code of an earlier attempt.", _RETRIES, bounds=NOT_NEGATIVE
    )
    reward_errors: Literal["raise", "missing"] = option(
        "raise",
        "When a reward function fails: save and end the run, or leave that answer out.",
        may_change=True,
    )


def _of_algorithm(default: Any, text: str, *needs: Condition, **rest: Any) -> Any:
    return option(default, text, *needs, piece="algorithm", **rest)


@dataclass
class AlgorithmOptions:
    """Arguments of the algorithm."""

    credit: str = _of_algorithm(Murphy.credit, "`mars`, `mers` or `none`.", choices=RULES)
    gamma: float | None = _of_algorithm(
        Murphy.gamma,
        "Discount on the children's credit. Default: 1 for `mars`, 0.9 for `mers`.",
        _CREDIT,
        bounds=Bounds(at_least=0, at_most=1),
    )
    scale_rewards: Literal["group", "none"] = _of_algorithm(
        Murphy.scale_rewards, "Whether advantages are divided by the siblings' spread."
    )
    pruning: Literal["none", "intra", "inter"] = _of_algorithm(
        Murphy.pruning, "Within groups of siblings, or between them."
    )
    prune_keep: int = _of_algorithm(
        Murphy.prune_keep,
        "Siblings (`intra`) or groups of children (`inter`) to keep.",
        _PRUNING,
        bounds=POSITIVE,
    )
    prune_mean_weight: float = _of_algorithm(
        Murphy.prune_mean_weight, "The weight of a group's mean reward.", _INTER, bounds=FINITE
    )
    prune_std_weight: float = _of_algorithm(
        Murphy.prune_std_weight, "The weight of its standard deviation.", _INTER, bounds=FINITE
    )
    prune_first: bool = _of_algorithm(
        Murphy.prune_first, "Take credit and advantages from the pruned tree.", _PRUNING
    )
    mask_truncated_completions: bool = _of_algorithm(
        Murphy.mask_truncated_completions,
        "Leave answers that hit the length limit out of the loss.",
    )
    mask_truncated_baseline: bool = _of_algorithm(
        Murphy.mask_truncated_baseline,
        "Also leave them out of their siblings' mean and spread.",
        _MASKING,
    )
    distill_repairs: float = _of_algorithm(
        0.0,
        "Also train passing retries as first answers, with this weight. `true` is "
        f"{RepairDistillation.distill_repairs}.",
        _RETRIES,
        bounds=NOT_NEGATIVE,
    )
    teacher: Literal["live", "frozen", "ema"] = _of_algorithm(
        Sdpo.teacher, "`sdpo`'s: the policy, the model that it started from, or a moving average."
    )
    teacher_update_rate: float = _of_algorithm(
        Sdpo.teacher_update_rate,
        "How far the average moves towards the policy in a step.",
        Condition("`teacher: ema`", lambda args: args.teacher == "ema"),
        bounds=Bounds(above=0, at_most=1),
    )


def _of_loss(default: Any, text: str, **rest: Any) -> Any:
    return option(default, text, piece="loss", **rest)


@dataclass
class LossOptions:
    """Arguments of the loss, and how it is computed."""

    loss_type: Literal["grpo", "dr_grpo", "dapo", "cispo"] = _of_loss("grpo", "As in TRL.")
    beta: float = _of_loss(
        DapoLoss.beta, "Weight of the KL term. At 0 there is no reference.", bounds=NOT_NEGATIVE
    )
    use_bias_correction_kl: bool = _of_loss(DapoLoss.use_bias_correction_kl, "As in TRL.")
    epsilon: float = _of_loss(DapoLoss.epsilon, "Lower clipping range.", bounds=NOT_NEGATIVE)
    epsilon_high: float | None = _of_loss(
        DapoLoss.epsilon_high,
        "Upper clipping range (default: `epsilon`); for `cispo`, the ratio's cap.",
        bounds=NOT_NEGATIVE,
    )
    importance_sampling_level: Literal["token", "sequence"] = _of_loss(
        DapoLoss.importance_sampling_level, "`sequence` gives GSPO."
    )
    num_iterations: int = option(1, "Steps that each rollout is used for.", bounds=POSITIVE)
    pack_tokens: int = option(
        4096, "Tokens in a packed row. Lower it to save memory.", bounds=POSITIVE, may_change=True
    )


@dataclass
class EvalOptions:
    """Evaluation during training. It inherits thinking mode, lengths and prompts."""

    eval_iterations: int = option(3, "Attempts at most.", bounds=POSITIVE)
    eval_feedback: FeedbackMode = option("visible", "Which tests guide a retry.")
    eval_retry_view: Code = option(None, "What a retry sees. Default: `retry_view`.")
    eval_reflect: bool = option(False, "Reflect in words before each retry.")
    eval_repeats: int = option(1, "Episodes a task.", bounds=POSITIVE)
    eval_temperature: float = option(0.0, "0 is greedy.", bounds=NOT_NEGATIVE)
    eval_top_p: float = option(1.0, "Nucleus of sampling.", bounds=Bounds(above=0, at_most=1))


@dataclass
class RunOptions:
    """The run itself."""

    save_minutes: float = option(
        30.0, "Also save after this long; 0 turns that off.", bounds=NOT_NEGATIVE, may_change=True
    )
    wandb_group: str | None = option(None, "The W&B group.", may_change=True)
    dry_run: bool = option(
        False, "Print the options, the budgets and the memory plan, and stop.", may_change=True
    )
    gpus: str | None = option(
        None,
        "The GPUs that memory is planned for, as count x GiB: `1x24`. Default: what is present.",
        may_change=True,
    )


@dataclass
class MurphyOptions(
    TaskOptions,
    TaskSamplerOptions,
    PieceOptions,
    RolloutOptions,
    RewardOptions,
    ScorerOptions,
    AlgorithmOptions,
    LossOptions,
    SamplerOptions,
    EvalOptions,
    RunOptions,
):
    """All our own options."""
