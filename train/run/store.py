"""Owns a run's folder on the main rank: starts it, or checks that this command may continue it and rewinds it."""

import contextlib
import platform
import secrets
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from importlib import metadata
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...common.files import exclusive, write_json, write_jsonl
from ...common.hashing import stable_hash
from ...evaluation.records import FORMAT
from ...evaluation.runs import RunFolder
from ...rewards.checks import Check
from ...rollout.prompts import Templates
from ...tasks.task import Task, digest_of
from ..config.options import MurphyConfig, MurphyOptions

_LIBRARIES = (
    "murphy-rl",
    "torch",
    "transformers",
    "trl",
    "peft",
    "accelerate",
    "vllm",
    "datasets",
    "wandb",
)
# Our options that change where or how fast a run goes, but not what it computes. Task sets go by their content.
_FREE = """train_tasks eval_tasks max_train_tasks max_eval_tasks allow_overlap templates reward_urls python workers
    isolation check_repeats pack_tokens use_vllm vllm_mode vllm_gpu_memory_utilization vllm_enable_sleep_mode
    vllm_engine_kwargs vllm_server_base_url vllm_server_timeout vllm_sync vllm_sync_dir vllm_group_port
    max_logprob_gap save_minutes wandb_group dry_run"""
_INHERITED_AND_FIXED = """model_name_or_path model_revision dtype seed learning_rate lr_scheduler_type
    lr_scheduler_kwargs warmup_steps weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm optim optim_args
    use_peft lora_r lora_alpha lora_dropout lora_target_modules use_rslora load_in_4bit"""
_NOT_OURS = (
    "config.json",
    "adapter_config.json",
    "checkpoint-*",
    "metrics.jsonl",
    "trees",
    "evaluations",
)


def identity_of(
    args: MurphyConfig, train: Sequence[Task], evaluation: Sequence[Task], templates: Templates
) -> dict[str, Any]:
    """All that must stay the same for a run to be one run."""
    options = args.to_dict()
    names = [
        item.name for item in fields(MurphyOptions) if item.name not in _FREE.split()
    ] + _INHERITED_AND_FIXED.split()
    if not options["lr_scheduler_type"].startswith("constant") or 0 < args.warmup_steps < 1:
        names += ["max_steps", "num_train_epochs"]  # the schedule is stretched over them
    contents = {
        name: f"{len(tasks)} tasks, {stable_hash(digest_of(tasks), sorted(task.prompt for task in tasks)):x}"
        for name, tasks in (("train_tasks", train), ("eval_tasks", evaluation))
    }
    return {**{name: options[name] for name in names}, **contents, "templates": templates.digest}


class RunStore:
    def __init__(self, args: MurphyConfig, identity: dict[str, Any]) -> None:
        self.folder = RunFolder(Path(str(args.output_dir)))
        self.args, self._identity = args, identity
        self._manifest: dict[str, Any] = {}

    def inspect(self) -> dict[str, Any]:
        """The manifest of the run that this command continues; empty for a new one. It changes nothing."""
        folder = self.folder
        if not folder.manifest.exists():
            if found := [path.name for pattern in _NOT_OURS for path in folder.path.glob(pattern)]:
                raise InputError(
                    f"output_dir {folder.path} holds {found[0]} but no murphy run; choose another"
                )
            return {}
        manifest = folder.read_manifest()
        before = manifest["identity"]
        changed = [
            f"{name} was {before[name]}, is {value}"
            for name, value in self._identity.items()
            if before.get(name, value) != value
        ]
        if changed and (folder.read_metrics() or folder.checkpoint_steps()):
            raise InputError(
                f"output_dir {folder.path} holds a run with other settings ({'; '.join(changed)}). "
                "Restore them to continue it, or choose another output_dir."
            )
        return {} if changed else manifest

    @contextlib.contextmanager
    def claim(self) -> Iterator[dict[str, Any]]:
        """Lock the folder. Yields the manifest, with a run id and the checks made so far."""
        with exclusive(self.folder.path):
            self._manifest = self.inspect()
            if not self._manifest:
                shutil.rmtree(self.folder.path / "evaluations", ignore_errors=True)
                self._manifest = {
                    "id": secrets.token_hex(4),
                    "finished": False,
                    "step": 0,
                    "checks": {},
                }
            yield self._manifest

    def begin(self, step: int, checks: dict[str, Check], scorer: str, fingerprint: str) -> None:
        """Drop what was written after `step`, since those steps will run again."""
        versions = {"python": platform.python_version()}
        for name in _LIBRARIES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        self._update(
            finished=False,
            config=self.args.to_dict(),
            versions=versions,
            scorer=scorer,
            fingerprint=fingerprint,
            identity=self._identity,
            checks={name: asdict(check) for name, check in checks.items()},
        )
        folder = self.folder
        write_jsonl(folder.metrics, [row for row in folder.read_metrics() if row["step"] <= step])
        for later in (number for number in folder.tree_steps() if number > step):
            folder.trees(later).unlink()
        for later in (number for number in folder.evaluation_steps() if number > step):
            shutil.rmtree(folder.evaluation(later))

    def finish(self, step: int) -> None:
        self._update(finished=True, step=step)

    def _update(self, **values: Any) -> None:
        self._manifest |= values
        write_json(self.folder.manifest, {"format": FORMAT, **self._manifest})
