"""All that must stay the same for a run to be one run, and how it is compared with a stored one."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ...common.hashing import stable_hash
from ...common.user_code import is_same_code
from ...evaluation.runs import RunFolder
from ...rollout.prompts import Templates
from ...tasks.task import Task, digest_of
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from .old_identity import has_same_tasks, is_format_1

_CODE = f"code in Python {sys.version_info.major}.{sys.version_info.minor}"


class Identity:
    """A run's options that may not change, its tasks by their content, and the user's code."""

    def __init__(
        self,
        args: MurphyConfig,
        train: Sequence[Task],
        evaluation: Sequence[Task],
        templates: Templates,
        given: Mapping[str, Any],
        code: Mapping[str, str],
    ) -> None:
        """`given` describes pieces and arguments from Python. `code` has digests, by option."""
        options, values = options_of(type(args)), args.to_dict()
        names = [name for name, option in options.items() if not option.declared.may_change]
        names = [name for name in names if not options[name].declared.refused]
        if not values["lr_scheduler_type"].startswith("constant") or 0 < args.warmup_steps < 1:
            names += ["max_steps", "num_train_epochs"]  # the schedule is stretched over them
        self._task_sets = {"train_tasks": train, "eval_tasks": evaluation}
        self._defaults = {name: options[name].default for name in names}
        self.values = {name: values[name] for name in names} | dict(given)  # as run.json has them
        self.values |= {name: _content(tasks) for name, tasks in self._task_sets.items()}
        self.values |= {"templates": templates.digest, _CODE: dict(code)}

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
        """The stored identity in today's terms. An option that it did not know had its default."""
        config = manifest.get("config", {})
        before = {name: config.get(name, default) for name, default in self._defaults.items()}
        before |= manifest["identity"]
        if is_format_1(manifest):
            # It judged every task shared. Its stored checks keep that so under `auto` too.
            before["judge"] = "auto" if self.values["judge"] == "auto" else "shared"
        for name, tasks in self._task_sets.items():
            if has_same_tasks(run, manifest, name, tasks, _content):
                before[name] = self.values[name]
        return before


def _content(tasks: Sequence[Task]) -> str:
    """Pieces and rewards read a task's metadata, so that counts too. A row's digest covers it."""
    with_metadata = (task for task in tasks if not task.row_digest)
    metadata = sorted(
        stable_hash(one.task_id, sorted(one.metadata.items())) for one in with_metadata
    )
    return f"{len(tasks)} tasks, {stable_hash(digest_of(tasks), metadata):x}"
