"""Everything about a run that can be read and checked before any weights load."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from ...common.errors import InputError
from ...rollout.chat_format import ChatFormat
from ...rollout.growth import RewardFunction
from ...rollout.models import ModelFacts, adapter_base, locate
from ...rollout.prompts import Templates
from ...tasks.task import Task
from ..config.options import MurphyConfig
from .curriculum import TaskSource, load_task_sets, planned_steps
from .services import load_reward_function, sampler_kind
from .store import RunStore, identity_of


@dataclass(frozen=True)
class Plan:
    args: MurphyConfig  # a copy, with the number of steps settled and W&B taken out of Trainer's hands
    train_tasks: list[Task]
    eval_tasks: list[Task]
    templates: Templates
    extra_rewards: list[tuple[RewardFunction, float]]
    facts: ModelFacts
    codec: ChatFormat
    store: RunStore
    sampler_kind: str
    uses_wandb: bool
    eval_steps: int | None

    @classmethod
    def make(
        cls,
        args: MurphyConfig,
        model: Any = None,
        tokenizer: Any = None,
        train_tasks: TaskSource = None,
        eval_tasks: TaskSource = None,
        reward_funcs: Sequence[RewardFunction] = (),
    ) -> "Plan":
        args = copy.copy(args)
        named = model is None or isinstance(model, str | Path)
        args.model_name_or_path = (
            str(model or args.model_name_or_path or "") if named else _name_of(model)
        )
        if named and not args.model_name_or_path:
            raise InputError(
                "model_name_or_path is missing; give it, or a recipe such as `--config starter`"
            )
        kind = sampler_kind(args)
        templates = Templates.load(args.templates)
        functions = [*map(load_reward_function, args.reward_funcs), *reward_funcs]
        weights = args.reward_weights + [1.0] * (len(functions) - len(args.reward_weights))
        train, evaluation = load_task_sets(args, train_tasks, eval_tasks)
        if args.eval_steps and not evaluation:
            raise InputError("eval_steps needs eval_tasks")
        args.max_steps = planned_steps(args, len(train))
        store = RunStore(copy.copy(args), identity_of(args, train, evaluation, templates))
        if args.process_index == 0 and not args.dry_run:
            store.inspect()
        facts = _read_facts(args, tokenizer) if named else _facts_of(model, tokenizer)
        codec = facts.codec(args.max_completion_length, args.thinking, args.max_context_length)
        reporters, every = list(args.report_to or []), args.eval_steps
        args.report_to = [name for name in reporters if name != "wandb"]
        args.eval_strategy, args.eval_on_start, args.ignore_data_skip = "no", False, True
        args.logging_nan_inf_filter = False
        steps = max(1, round(every * args.max_steps if every < 1 else every)) if every else None
        extras = list(zip(functions, weights, strict=True))
        return cls(
            args,
            train,
            evaluation,
            templates,
            extras,
            facts,
            codec,
            store,
            kind,
            "wandb" in reporters,
            steps,
        )

    def weights_path(self) -> Path:
        return locate(str(self.args.model_name_or_path), self.args.model_revision)


def _read_facts(args: MurphyConfig, tokenizer: Any) -> ModelFacts:
    path = locate(str(args.model_name_or_path), args.model_revision, weights=False)
    if base := adapter_base(path):
        raise InputError(
            f"model_name_or_path is an adapter for {base}; merge it into that model first"
        )
    return ModelFacts.read(path, tokenizer)


def _name_of(model: Any) -> str:
    return model.config.name_or_path


def _facts_of(model: Any, tokenizer: Any) -> ModelFacts:
    return ModelFacts.of(
        model.config,
        tokenizer or AutoTokenizer.from_pretrained(_name_of(model)),
        model.generation_config,
    )
