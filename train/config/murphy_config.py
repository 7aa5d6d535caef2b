"""The whole configuration: our options, with those of transformers' Trainer and TRL's models."""
# pyright: reportIncompatibleVariableOverride=false

import inspect
import re
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from transformers import TrainingArguments
from trl import ModelConfig

from ...common.errors import InputError
from ...common.options import option
from ...common.pieces import PieceSpec
from ...common.urls import without_credentials
from ...evaluation.exports import PROMPT_OPTIONS
from ...evaluation.records import CONTROL_TEMPERATURE, EvalSettings, view_for
from ...models.devices import check_gpu_is_usable, has_bf16
from ...rollout.prompts import Templates
from ...rollout.retry_views import view_name
from .catalog import options_of, refuse_unknown
from .inherited import PEFT, BelowOne
from .options import CODE_OPTIONS, MurphyOptions
from .pieces import check_built_in_pieces
from .trl_options import in_our_names
from .validation import check_options, check_types

URL_OPTIONS = ("reward_urls", "vllm_server_base_url")  # they may hold credentials
_Config = TypeVar("_Config")
_NEARLY_ALL = 0.75
_EVAL_SETTINGS = ("iterations", "feedback", "reflect", "repeats", "temperature", "top_p")
_EVAL_FIELDS = re.compile(r"(?<![\w`])(?=repeats|reflect|temperature|feedback `)")
_EVAL_METRIC = re.compile(
    r"(eval[/_])?(?P<name>(hidden_|reward_)?iter_(?P<iteration>[1-9][0-9]{0,5}))"
)


class _TakesTrlNames(type):
    """Translates TRL's names before a config is made, also in a subclass with its own fields."""

    def __call__(cls: type[_Config], *values: Any, **options: Any) -> _Config:
        options = in_our_names(options)
        parameters = inspect.signature(cls.__init__).parameters
        if not any(item.kind is item.VAR_KEYWORD for item in parameters.values()):
            for name in options:
                refuse_unknown(name, parameters, "docs/options.md lists them")
        return type.__call__(cls, *values, **options)


@dataclass
class MurphyConfig(MurphyOptions, ModelConfig, TrainingArguments, metaclass=_TakesTrlNames):
    """Every training option; docs/options.md lists them. A wrong one raises `InputError`.

    It also takes the options of `trl.GRPOConfig` that we have under another name.

    Example:
        args = MurphyConfig("runs/first", train_tasks="starter:train", num_generations=[4, 2])
    """

    # The inherited options whose defaults differ here.
    output_dir: str | None = option(
        "runs/murphy", "The run's folder. The same command continues the run.", may_change=True
    )
    learning_rate: NonNegativeFloat = option(1e-6, "AdamW's.")
    lr_scheduler_type: str = option("constant_with_warmup", "As in transformers.")
    num_train_epochs: PositiveFloat = option(
        1.0, "Passes over the tasks, unless `max_steps` is given.", may_change=True
    )
    bf16: bool | None = option(
        None,
        "Compute in bf16. Trained weights stay in float32, and frozen ones are held in bf16. "
        "Default: on a GPU that can.",
        may_change=True,
    )
    gradient_checkpointing: bool | None = option(
        None, "Default: on a GPU, and wherever the run would not fit without it.", may_change=True
    )
    save_steps: PositiveFloat = option(50, "Steps between checkpoints.", may_change=True)
    save_total_limit: PositiveInt | None = option(2, "Checkpoints to keep.", may_change=True)
    metric_for_best_model: str | None = option(
        None,
        "Keep the checkpoint with the best `eval/iter_K`, `eval/hidden_iter_K` or "
        "`eval/reward_iter_K`. "
        "Default with `load_best_model_at_end`: `eval/iter_K` of the last iteration.",
        may_change=True,
    )
    logging_steps: PositiveFloat = option(
        1, "Steps between lines on the console. Every step is stored.", may_change=True
    )
    report_to: list[str] | None = option(
        ["wandb"], "`none` leaves only metrics.jsonl.", may_change=True
    )
    ddp_timeout: PositiveInt = option(
        6 * 3600,
        "Seconds that a rank waits for the others: longer than a rollout or an evaluation.",
        may_change=True,
    )
    lora_dropout: BelowOne = option(
        0.0, "Above 0, trainer and sampler no longer describe one distribution.", PEFT
    )

    named = frozenset[str]()  # no option: see `__new__`

    def __new__(cls, *_: Any, **options: Any) -> Self:
        """Keep the names of the options that the user set, as `named`.

        A parser or a stored config gives nearly all options. Of those, only the changed ones count.
        """
        config = super().__new__(cls)
        known = options_of(cls)
        named = [name for name in known if options.get(name) is not None]
        if len(options) > len(known) * _NEARLY_ALL:
            named = [name for name in named if options[name] != known[name].default]
        config.named = frozenset(named)
        return config

    def __post_init__(self) -> None:
        check_types(self)
        self._settle_defaults()
        self._settle_best_metric()
        check_options(self)
        check_built_in_pieces(self)
        self.vllm_mode = self.vllm_mode or ("server" if self.vllm_server_base_url else "colocate")
        self.ddp_find_unused_parameters = bool(self.ddp_find_unused_parameters)
        self.ddp_broadcast_buffers = False
        try:
            self.eval_settings()
        except InputError as error:  # it names the fields as `murphy eval` knows them
            raise InputError(_EVAL_FIELDS.sub("eval_", str(error))) from None
        # transformers would want save_steps to match eval_steps. Here a new best is always saved.
        loads_best, self.load_best_model_at_end = self.load_best_model_at_end, False
        try:
            ModelConfig.__post_init__(self)
            TrainingArguments.__post_init__(self)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.load_best_model_at_end = loads_best

    def eval_settings(
        self, templates: Templates | None = None, retry_view: Any = None
    ) -> EvalSettings:
        """How the run evaluates. `retry_view` is the built piece, where it is the user's own."""
        view = self._eval_view_name() if retry_view is None else view_name(retry_view)
        given = {name: getattr(self, name) for name in (*PROMPT_OPTIONS, "timeout")}
        given |= {name: getattr(self, f"eval_{name}") for name in _EVAL_SETTINGS}
        is_chosen = self.eval_temperature or "eval_temperature" in self.named
        if view == "blind" and not is_chosen and self.eval_feedback != "resample":
            given["temperature"] = CONTROL_TEMPERATURE
        return EvalSettings(templates=(templates or Templates()).digest, retry_view=view, **given)

    def to_dict(self) -> dict[str, Any]:
        """The options as JSON data. Code that was given is described, and no token is kept."""
        names = (*URL_OPTIONS, *CODE_OPTIONS)
        return super().to_dict() | {name: _as_stored(getattr(self, name), name) for name in names}

    def _eval_view_name(self) -> str:
        given = view_for(self.eval_feedback, self.eval_retry_view) or self.retry_view
        spec = PieceSpec.parse(given or "dialogue", "retry_view")
        return str(spec).lower() if spec.is_named else view_name(spec.target)

    def _settle_defaults(self) -> None:
        """Fill in what depends on the machine, and read `eval_tasks: none`."""
        is_planned = self.dry_run and bool(self.gpus)  # GPUs that need not be here
        if not (self.use_cpu or is_planned):
            check_gpu_is_usable(only_warn=self.dry_run)
        on_gpu = torch.cuda.is_available() and not self.use_cpu
        self.use_cpu = not on_gpu
        if self.bf16 is None:
            self.bf16 = not self.fp16 and (is_planned or (on_gpu and has_bf16()))
        if self.gradient_checkpointing is None:
            self.gradient_checkpointing = on_gpu or is_planned
        if self.eval_tasks is not None and self.eval_tasks.lower() in ("", "none"):
            self.eval_tasks, self.eval_steps, self.eval_strategy = None, None, "no"

    def _settle_best_metric(self) -> None:
        """Give the metric its name in the log. As in transformers, the prefix is optional."""
        name, last = self.metric_for_best_model, self.eval_iterations
        if name is None:
            if not (self.load_best_model_at_end or self.save_strategy == "best"):
                return
            name = f"iter_{last}"
        match = _EVAL_METRIC.fullmatch(name)
        if not match or int(match["iteration"]) > last:
            raise InputError(
                "metric_for_best_model must be eval/iter_K, eval/hidden_iter_K or "
                f"eval/reward_iter_K, with K from 1 to eval_iterations ({last}), not {name!r}"
            )
        if self.save_strategy == "no":
            raise InputError("`save_strategy: no` leaves no checkpoint to be the best")
        self.metric_for_best_model = f"eval/{match['name']}"


def _as_stored(value: Any, name: str) -> Any:
    """A URL loses its credentials, and code is described."""
    if isinstance(value, list):
        return [_as_stored(item, name) for item in value]
    if value and name in URL_OPTIONS:
        return without_credentials(value)
    if name == "environment_factory" and isinstance(value, dict):
        return f"<a dict of {', '.join(map(str, value))}, given in code>"
    return value if value is None or isinstance(value, str) else str(PieceSpec.parse(value, name))
