"""What the trainer was given in code, beside its options."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...common.errors import InputError
from ...common.options import listed
from ..config.murphy_config import MurphyConfig

TaskSource = str | os.PathLike[str] | Iterable[Any] | None  # a name, tasks, rows or a `Dataset`


@dataclass(frozen=True)
class Given:
    """The arguments of `MurphyTrainer` of these names. None stands for one that was left out."""

    model: Any = None
    processing_class: Any = None
    peft_config: Any = None
    train_tasks: TaskSource = None
    eval_tasks: TaskSource = None
    train_dataset: TaskSource = None
    eval_dataset: TaskSource = None
    reward_funcs: Any = None
    tools: Any = None
    environment_factory: Any = None

    def tasks(self, split: str) -> TaskSource:
        """The set for `train` or for `eval`, under either of its two names."""
        tasks, dataset = getattr(self, f"{split}_tasks"), getattr(self, f"{split}_dataset")
        if isinstance(tasks, list | tuple) and not tasks:
            tasks = None
        if tasks is not None and dataset is not None:
            raise InputError(f"both {split}_tasks and {split}_dataset are given; keep one")
        return dataset if tasks is None else tasks

    def put_into(self, args: MurphyConfig) -> None:
        """Have the options say what the run really uses, since those are stored and exported."""
        args.tools = [*args.tools, *listed(self.tools)]
        if self.environment_factory is not None:
            args.environment_factory = self.environment_factory
        for split in ("train", "eval"):
            source = self.tasks(split)
            if source is not None:
                is_named = isinstance(source, str | os.PathLike) and str(source).lower() != "none"
                setattr(args, f"{split}_tasks", str(source) if is_named else None)
            if split == "eval" and isinstance(source, str) and source.lower() == "none":
                args.eval_steps = None
