"""All that must stay the same for a run to be one run, and how it is compared with a stored one."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...common.hashing import stable_hash
from ...common.user_code import is_same_code
from ...evaluation.runs import RunFolder
from ...rollout.prompts import Templates
from ...tasks.task import Task, digest_of
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from .format_1 import has_same_tasks

_CODE = f"code in Python {sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Identity:
    """A run's options that may not change, its tasks by their content, and the user's code."""

    values: dict[str, Any]  # as stored in run.json
    defaults: dict[str, Any]  # what a run did before it knew of an option
    task_sets: dict[str, Sequence[Task]]

    @classmethod
    def of(
        cls,
        args: MurphyConfig,
        train: Sequence[Task],
        evaluation: Sequence[Task],
        templates: Templates,
        given: Mapping[str, Any] | None = None,
        code: Mapping[str, str] | None = None,
    ) -> "Identity":
        """`given` describes pieces and arguments from Python. `code` has digests, by option."""
        options, values = options_of(type(args)), args.to_dict()
        names = [name for name, option in options.items() if not option.declared.may_change]
        names = [name for name in names if not options[name].declared.refused]
        if not values["lr_scheduler_type"].startswith("constant") or 0 < args.warmup_steps < 1:
            names += ["max_steps", "num_train_epochs"]  # the schedule is stretched over them
        identity = {name: values[name] for name in names} | dict(given or {})
        identity |= {"train_tasks": _content(train), "eval_tasks": _content(evaluation)}
        identity |= {"templates": templates.digest, _CODE: dict(code or {})}
        defaults = {name: options[name].default for name in names}
        return cls(identity, defaults, {"train_tasks": train, "eval_tasks": evaluation})

    def changes(
        self, run: RunFolder, manifest: Mapping[str, Any], allow_code_changes: bool
    ) -> list[str]:
        """How this differs from that run, which has that manifest, in words."""
        before = self._stored(run, manifest)
        changes = [
            f"{name} was {before[name]}, is {value}"
            for name, value in self.values.items()
            if name != _CODE and before.get(name, value) != value
        ]
        for name, digest in self.values[_CODE].items():
            stored = before.get(_CODE, {}).get(name, digest)
            if not (is_same_code(stored, digest) or allow_code_changes):
                changes.append(f"the code of {name} has changed, which allow_code_changes accepts")
        return changes

    def _stored(self, run: RunFolder, manifest: Mapping[str, Any]) -> dict[str, Any]:
        """The stored identity in today's terms."""
        config = manifest.get("config", {})
        before = {name: config.get(name, default) for name, default in self.defaults.items()}
        before |= manifest["identity"]
        for name, tasks in self.task_sets.items():
            # A prompt of messages was once read without its assistant turns.
            with_turns = any(task.earlier_replies for task in tasks)
            flat = (replace(task, earlier_messages=()) for task in tasks)
            if with_turns and before.get(name) == _content(list(flat)):
                before[name] = self.values[name]
        if is_released(manifest):
            # It judged every task shared. Its stored checks keep that so under `auto` too.
            before["judge"] = "auto" if self.values["judge"] == "auto" else "shared"
            for name, tasks in self.task_sets.items():
                if has_same_tasks(run, manifest, name, tasks):
                    before[name] = self.values[name]
        return before


def is_released(manifest: Mapping[str, Any]) -> bool:
    """Whether release 0.1 was the last to write this run's manifest."""
    return "identity" in manifest and "judge" not in manifest["identity"]


def _content(tasks: Sequence[Task]) -> str:
    """Pieces and rewards read a task's metadata, so that counts too."""
    metadata = sorted(stable_hash(task.task_id, sorted(task.metadata.items())) for task in tasks)
    return f"{len(tasks)} tasks, {stable_hash(digest_of(tasks), metadata):x}"
