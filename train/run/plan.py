"""Everything about a run that can be read and checked before any weights load."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import AutoTokenizer

from ...common.errors import InputError
from ...common.pieces import PieceSpec
from ...common.user_code import name_of
from ...environments.needs import needs_sandbox
from ...evaluation.runs import RunFolder
from ...evaluation.usable import check_environment
from ...models.bare_text import allow_bare_text
from ...models.loading import adapter_base, locate
from ...models.model_facts import ModelFacts
from ...rollout.conversation import Prompts
from ...rollout.model import Sampling
from ...rollout.prompts import Templates
from ...rollout.sampled_model import check_tools
from ..algorithms.algorithm import Prompter
from ..config.murphy_config import URL_OPTIONS, MurphyConfig
from ..config.options import CODE_OPTIONS
from ..config.pieces import Pieces
from ..engine.ranks import main_rank_logger, ranks
from ..planning.memory import MemoryPlan, as_flags, plan_memory, sampler_kind
from .attempt_setup import AttemptSetup
from .given import Given
from .identity import Identity
from .old_options import chat_format_of_run, keep_former_defaults, takes_answer_rows
from .store import RunStore
from .task_sets import load_task_sets, planned_steps

logger = main_rank_logger(__name__)

# What PEFT fills in by itself, and what says nothing of the adapter that is trained.
_PEFT_BOOKKEEPING = ("base_model_name_or_path", "revision", "peft_version", "inference_mode")


class Plan:
    """A run's options, resolved into the things that they name.

    Attributes:
        args: The copy of the options that `Trainer` gets. `store.config` has the user's own.
        service_options: The options with any credentials in their URLs, which are stored nowhere.
        prompts: What a model reads in training. `eval_prompts` is that for evaluations.
        prompter: Makes token ids as the run's rollouts do.
    """

    def __init__(self, args: MurphyConfig, given: Given | None = None) -> None:
        args, given = copy.copy(args), given or Given()
        given.put_into(args)
        model, tokenizer, peft_config = given.model, given.processing_class, given.peft_config
        is_loaded = hasattr(model, "config")
        name = model.config.name_or_path if is_loaded else model or args.model_name_or_path
        if not (name or is_loaded):
            raise InputError(
                "model_name_or_path is missing; give it, or a recipe such as `--config starter`"
            )
        args.model_name_or_path = str(name)
        keep_former_defaults(args)
        self.sampler_kind = sampler_kind(args)
        self.templates = Templates.load(args.templates)
        self.pieces = pieces = Pieces(args)
        self.setup = setup = AttemptSetup(args, given)
        self.prompts = Prompts(setup.environment, self.templates, pieces.retry_view, setup.tools)
        self.eval_prompts = replace(self.prompts, retry_view=pieces.eval_retry_view)

        self.takes_answer_rows = takes_answer_rows(RunFolder(str(args.output_dir)))
        train, evaluation = load_task_sets(args, given, setup.choice)
        self.train_tasks, self.eval_tasks = train, evaluation
        if (args.eval_steps or args.eval_delay) and not evaluation:
            raise InputError(f"eval_{'steps' if args.eval_steps else 'delay'} needs eval_tasks")
        if args.metric_for_best_model and not evaluation:
            raise InputError("choosing the best checkpoint needs eval_tasks")
        args.max_steps = planned_steps(args, len(train))

        names = pieces.identity | setup.identity
        names["peft_config"] = _described_adapter(model, peft_config)
        identity = Identity(
            args, train, evaluation, self.templates, names, pieces.code | setup.code
        )
        self.store = RunStore(_stored_config(args), identity)
        if args.process_index == 0 and not args.dry_run:
            self.store.inspect()

        setup.check(train, pieces.algorithms)
        self.has_tools = setup.offers_tools(train)
        self.needs_sandbox = needs_sandbox(setup.environment, train + evaluation)
        settings = args.eval_settings(self.templates, pieces.eval_retry_view)
        self.eval_settings = replace(settings, **self.eval_prompts.recorded())
        if evaluation:
            check_environment(setup.environment, evaluation, self.eval_settings)

        self.facts = _facts_of(model, tokenizer) if is_loaded else _read_facts(args, tokenizer)
        if all(task.is_bare_text for task in train + evaluation) and not self.has_tools:
            allow_bare_text(self.facts.tokenizer)
        chat_format = chat_format_of_run(args, self.facts, self.store.folder)
        self.chat_format = chat_format.with_prefix(args.response_prefix)
        self.sampling = Sampling(
            max_tokens=args.max_completion_length,
            temperature=args.temperature,
            response_prefix=self.chat_format.prefix,
            max_tool_calls=args.max_tool_calls,
        )
        check_tools(setup.tools, self.chat_format, self.sampling)
        self.prompter = Prompter(self.chat_format, self.prompts, args.max_completion_length)
        if not (is_loaded or args.dry_run):
            _fit_to_memory(args, self.facts, pieces, peft_config)
            self.store.config = _stored_config(args)
        self.args, self.service_options = _for_trainer(args), args

    def memory(self, peft_config: Any = None) -> MemoryPlan:
        """What each device will hold. `peft_config` is an adapter that was given in code."""
        config = self.facts.config
        return plan_memory(self.args, config, pieces=self.pieces, peft_config=peft_config)

    def weights_path(self) -> Path:
        """The folder of the model's weights, which are downloaded if need be."""
        return locate(str(self.args.model_name_or_path), self.args.model_revision)


def _fit_to_memory(args: MurphyConfig, facts: ModelFacts, pieces: Pieces, peft_config: Any) -> None:
    """Set the options that the memory plan needs, or refuse a run that cannot fit."""
    memory = plan_memory(args, facts.config, pieces=pieces, peft_config=peft_config)
    memory.check()
    # Ranks must pack their rows alike, so all follow the one with the smallest device.
    by_rank = ranks.gather((memory.hardware.size, memory.changes))
    _, changes = min(by_rank, key=lambda pair: pair[0])
    if changes:
        logger.info("To fit its memory, the run sets %s. It learns the same.", as_flags(changes))
        vars(args).update(changes)


def _described_adapter(model: Any, peft_config: Any) -> dict[str, Any] | None:
    """The settings of an adapter that was given in code, where they are not PEFT's defaults."""
    if peft_config is None and isinstance(model, PeftModel):
        peft_config = model.active_peft_config
    if peft_config is None:
        return None
    defaults = type(peft_config)().to_dict()
    described = {"class": name_of(peft_config)}
    for name, value in peft_config.to_dict().items():
        if name not in _PEFT_BOOKKEEPING and value != defaults.get(name):
            described[name] = str(sorted(value) if isinstance(value, set) else value)
    return described


def _stored_config(args: MurphyConfig) -> dict[str, Any]:
    """Files that `murphy eval` takes over get their full paths, to be found from anywhere."""
    config = args.to_dict()
    for name in ("retry_view", "eval_retry_view", "environment", "environment_factory"):
        config[name] = config[name] and _with_full_path(config[name], name)
    return config | {"tools": [_with_full_path(tool, "tools") for tool in config["tools"]]}


def _with_full_path(text: str, option: str) -> str:
    is_in_code = text.startswith("<")
    return text if is_in_code else str(PieceSpec.parse(text, option).beside(Path()))


def _for_trainer(args: MurphyConfig) -> MurphyConfig:
    """Take logging, evaluation and upload out of `Trainer`'s hands, and all it must not pickle."""
    values = args.to_dict()
    args = copy.copy(args)
    for name in (*CODE_OPTIONS, *URL_OPTIONS):
        setattr(args, name, values[name])
    args.report_to = [name for name in args.report_to or [] if name != "wandb"]
    args.eval_strategy, args.eval_on_start = "no", False
    args.push_to_hub = False
    args.load_best_model_at_end = False  # it would load the wrong names, and delete the last
    args.ignore_data_skip, args.logging_nan_inf_filter = True, False
    return args


def _read_facts(args: MurphyConfig, tokenizer: Any) -> ModelFacts:
    path = locate(str(args.model_name_or_path), args.model_revision, weights=False)
    if base := adapter_base(path):
        raise InputError(
            f"model_name_or_path is an adapter for {base}; merge it into that model first"
        )
    return ModelFacts.read(path, tokenizer)


def _facts_of(model: Any, tokenizer: Any) -> ModelFacts:
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(model.config.name_or_path)
    return ModelFacts.of(model.config, tokenizer, model.generation_config)
