"""Every training option. Those of `transformers.TrainingArguments` and `trl.ModelConfig` apply too."""
# pyright: reportIncompatibleVariableOverride=false

import copy
import re
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from transformers import TrainingArguments
from trl import ModelConfig

from ...common.errors import InputError
from ...evaluation.records import EvalSettings, FeedbackMode
from ...rewards.checks import DEFAULT_REPEATS, TIME_FACTOR, TIME_FLOOR
from ...rewards.feedback import DEFAULT_BUDGET
from ...rewards.scorer import OFFICIAL_TIMEOUT
from ...rollout.prompts import Templates
from ...sandbox.job import Limits
from ..algorithms.loss import Objective
from .validation import check_options, check_types


def _option(default: Any, text: str) -> Any:
    if isinstance(default, list):
        return field(default_factory=lambda: copy.copy(default), metadata={"help": text})
    return field(default=default, metadata={"help": text})


@dataclass
class MurphyOptions:
    # Tasks
    train_tasks: str | None = _option(
        None, "A set's name, a hub id, a file or a folder, with an optional `:split`."
    )
    eval_tasks: str | None = _option(
        None,
        "Evaluated before training, every `eval_steps` and at the end; `none` for no evaluation.",
    )
    max_train_tasks: int | None = _option(None, "Take this many, picked by their ids.")
    max_eval_tasks: int | None = _option(None, "Take this many, picked by their ids.")
    allow_overlap: bool = _option(False, "Train although evaluation tasks are in the training set.")
    prompt_style: Literal["instruct", "complete"] = _option("instruct", "BigCodeBench's prompts.")
    templates: str | None = _option(
        None, "A YAML file with your own prompt and feedback templates."
    )
    # Rollout
    num_generations: list[int] = _option(
        [8, 8], "First answers, then children for each failed node. `72` is GRPO."
    )
    prompts_per_step: int = _option(8, "Over all ranks.")
    max_completion_length: int = _option(1024, "Tokens an answer.")
    max_context_length: int | None = _option(None, "Prompt plus answer. Default: the model's own.")
    thinking: bool = _option(False, "The chat template's thinking mode.")
    temperature: float = _option(1.0, "Of sampling and of the loss alike. Top-p is always 1.")
    train_feedback: Literal["all", "visible"] = _option(
        "all", "Which tests' failures children see."
    )
    feedback_budget: int = _option(DEFAULT_BUDGET, "Characters of feedback for a child.")
    # Reward
    reward: Literal["fraction", "binary"] = _option(
        "fraction", "The share of tests passed, or 1 only for all of them."
    )
    reward_funcs: list[str] = _option(
        [], "Extra rewards to add, each as `file.py:function` or `module:function`."
    )
    reward_weights: list[float] = _option([], "One for each of `reward_funcs`. Default: 1.")
    reward_urls: list[str] = _option([], "Reward servers. Without any, training starts its own.")
    python: str | None = _option(
        None, "The task environment. Default: the built one, else this Python."
    )
    workers: int | None = _option(
        None, "Runs that compute at once, on each rank. Default: its share of the cores."
    )
    isolation: Literal["auto", "namespaces", "landlock", "none"] = _option(
        "auto", "`auto` never chooses `none`."
    )
    memory_mb: int = _option(Limits.memory_mb, "A run's memory.")
    timeout: float = _option(
        OFFICIAL_TIMEOUT, "Seconds a suite in evaluation, and the most in training."
    )
    timeout_factor: float = _option(
        TIME_FACTOR, "In training, a suite gets this many times its reference's time."
    )
    timeout_floor: float = _option(TIME_FLOOR, "But at least this many seconds.")
    check_repeats: int = _option(DEFAULT_REPEATS, "Runs of each reference, to find unstable tasks.")
    # Credit and pruning
    credit: str = _option("mars", "`mars`, `mers` or `none`.")
    gamma: float | None = _option(
        None, "Discount on the children's credit. Default: 1 for `mars`, 0.9 for `mers`."
    )
    scale_rewards: Literal["group", "none"] = _option(
        "group", "Whether advantages are divided by the siblings' spread."
    )
    pruning: Literal["none", "intra", "inter"] = _option(
        "none", "Within groups of siblings, or between them."
    )
    prune_keep: int = _option(4, "Siblings (`intra`) or groups of children (`inter`) to keep.")
    prune_mean_weight: float = _option(0.0, "`inter`: the weight of a group's mean reward.")
    prune_std_weight: float = _option(1.0, "`inter`: the weight of its standard deviation.")
    prune_first: bool = _option(False, "Take credit and advantages from the pruned tree.")
    # Loss
    loss_type: Literal["grpo", "dr_grpo", "dapo", "cispo"] = _option("grpo", "As in TRL.")
    beta: float = _option(0.0, "Weight of the KL term. At 0 there is no reference model.")
    use_bias_correction_kl: bool = _option(True, "As in TRL.")
    epsilon: float = _option(0.2, "Lower clipping range.")
    epsilon_high: float | None = _option(
        None, "Upper clipping range (default: `epsilon`); for `cispo`, the ratio's cap."
    )
    importance_sampling_level: Literal["token", "sequence"] = _option(
        "token", "`sequence` gives GSPO."
    )
    num_iterations: int = _option(1, "Steps that each rollout is used for.")
    mask_truncated_completions: bool = _option(
        False, "Leave answers that hit the length limit out of the loss."
    )
    pack_tokens: int = _option(4096, "Tokens in a packed row. Lower it to save memory.")
    # Sampler
    use_vllm: bool | None = _option(
        None, "Default: where there is a GPU and vLLM, or a server is named."
    )
    vllm_mode: Literal["colocate", "server"] | None = _option(
        None, "Default: `server` if one is named."
    )
    vllm_gpu_memory_utilization: float = _option(0.3, "In process: vLLM's share of the GPU.")
    vllm_enable_sleep_mode: bool = _option(
        False, "In process: free vLLM's memory during the update."
    )
    vllm_engine_kwargs: dict | str | None = _option(
        None, "In process: more arguments for `vllm.LLM`, as JSON."
    )
    vllm_server_base_url: str | None = _option(None, "A `vllm serve` process.")
    vllm_server_timeout: float = _option(240.0, "Seconds to wait for it to start.")
    vllm_sync: Literal["nccl", "folder", "adapter"] | None = _option(
        None, "Default: `nccl` with CUDA, else `folder`."
    )
    vllm_sync_dir: str | None = _option(
        None, "A folder that the server sees too. Default: in `output_dir`."
    )
    vllm_group_port: int = _option(51216, "For `nccl`.")
    vllm_sample_ahead: bool = _option(
        False, "With a server: sample the next step during this one's update."
    )
    vllm_importance_sampling_correction: bool = _option(
        True, "Weight each token by trainer over sampler probability."
    )
    vllm_importance_sampling_clip_max: float = _option(3.0, "Where those weights are truncated.")
    max_logprob_gap: float = _option(
        0.5, "Stop if sampler and trainer differ by more than this, on average."
    )
    # Evaluation
    eval_iterations: int = _option(3, "Attempts at most.")
    eval_feedback: FeedbackMode = _option("visible", "Which tests guide a retry.")
    eval_reflect: bool = _option(False, "Reflect in words before each retry.")
    eval_repeats: int = _option(1, "Episodes a task.")
    eval_temperature: float = _option(0.0, "0 is greedy.")
    eval_top_p: float = _option(1.0, "Nucleus of sampling.")
    # The run
    save_minutes: float = _option(30.0, "Also save when this long has passed; 0 turns that off.")
    wandb_group: str | None = _option(None, "The W&B group.")
    dry_run: bool = _option(
        False, "Print the resolved options, the budgets and a memory estimate, and stop."
    )


@dataclass
class MurphyConfig(MurphyOptions, ModelConfig, TrainingArguments):
    # Inherited options whose defaults differ here.
    output_dir: str | None = _option(
        "runs/murphy", "The run's folder. The same command continues the run in it."
    )
    learning_rate: float = _option(1e-6, "AdamW's.")
    lr_scheduler_type: str = _option("constant_with_warmup", "As in transformers.")
    num_train_epochs: float = _option(1.0, "Passes over the tasks, unless `max_steps` is given.")
    bf16: bool | None = _option(
        None, "Compute in bf16 over float32 weights. Default: on a GPU that can."
    )
    gradient_checkpointing: bool | None = _option(None, "Default: on a GPU.")
    save_steps: float = _option(50, "Steps between checkpoints.")
    save_total_limit: int | None = _option(2, "Checkpoints to keep.")
    report_to: list[str] | None = _option(["wandb"], "`none` leaves only metrics.jsonl.")
    ddp_timeout: int = _option(
        6 * 3600,
        "Seconds that a rank waits for the others: longer than a rollout or an evaluation.",
    )
    lora_dropout: float = _option(
        0.0, "Above 0, trainer and sampler no longer describe one distribution."
    )

    def __post_init__(self) -> None:
        self.num_generations = parse_widths(self.num_generations)
        on_gpu = torch.cuda.is_available() and not self.use_cpu
        self.use_cpu = not on_gpu
        self.bf16 = (
            on_gpu and not self.fp16 and torch.cuda.is_bf16_supported()
            if self.bf16 is None
            else self.bf16
        )
        self.gradient_checkpointing = (
            on_gpu if self.gradient_checkpointing is None else self.gradient_checkpointing
        )
        check_types(self, MurphyOptions)
        check_options(self)
        self.vllm_mode = self.vllm_mode or ("server" if self.vllm_server_base_url else "colocate")
        self.ddp_find_unused_parameters = bool(self.ddp_find_unused_parameters)
        self.ddp_broadcast_buffers = False
        try:
            self.protocol()
            ModelConfig.__post_init__(self)
            TrainingArguments.__post_init__(self)
        except ValueError as error:
            raise InputError(
                re.sub(
                    r"\b(?=repeats|reflect|iterations|top_p|temperature|feedback)",
                    "eval_",
                    str(error),
                )
            ) from None

    def protocol(self, templates: Templates | None = None) -> EvalSettings:
        """Evaluation inherits thinking mode, lengths and prompts."""
        own = {
            name: getattr(self, f"eval_{name}")
            for name in ("iterations", "feedback", "reflect", "repeats", "temperature", "top_p")
        }
        inherited = (
            "thinking",
            "max_completion_length",
            "max_context_length",
            "prompt_style",
            "timeout",
        )
        return EvalSettings(
            **own,
            **{name: getattr(self, name) for name in inherited},
            templates=(templates or Templates()).digest,
        )

    def objective(self, corrects_sampler: bool) -> Objective:
        corrects_sampler &= self.vllm_importance_sampling_correction
        return Objective(
            self.loss_type,
            self.beta,
            self.epsilon,
            self.epsilon if self.epsilon_high is None else self.epsilon_high,
            self.importance_sampling_level == "sequence",
            self.use_bias_correction_kl,
            self.vllm_importance_sampling_clip_max if corrects_sampler else None,
            self.max_completion_length,
        )


def parse_widths(value: object) -> list[int]:
    """`72`, `[8, 8]` and the text of either."""
    words = re.split(r"[\s,]+", re.sub(r"[][()']", " ", str(value)).strip(" ,"))
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise InputError(
            f"num_generations must be whole numbers above 0, such as 72 or [8, 8], not {value}"
        )
    return [int(word) for word in words]
