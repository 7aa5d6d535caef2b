"""Owns a run's folder on the main rank: starts the run, or checks and rewinds the one in it."""

import contextlib
import platform
import secrets
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...common.files import exclusive, write_json, write_jsonl
from ...evaluation.runs import RUN_FORMAT, RunFolder
from ..engine.ranks import main_rank_logger, ranks
from .identity import Identity
from .integrity import last_whole_step
from .old_options import INFORMATIVE_FORMULA, warn_of_mended_formula

logger = main_rank_logger(__name__)

_LIBRARIES = "murphy-rl torch transformers trl peft accelerate vllm datasets wandb"
_NOT_OURS = "config.json adapter_config.json checkpoint-* metrics.jsonl trees evaluations"


class RunStore:
    """Keeps run.json, and never lets one run's files be mixed with another's."""

    def __init__(self, config: dict[str, Any], identity: Identity) -> None:
        """`config` holds the options as they are to be stored."""
        self.folder = RunFolder(Path(config["output_dir"]))
        self.config, self._identity = config, identity
        self.manifest: dict[str, Any] = {}

    def inspect(self) -> dict[str, Any]:
        """The manifest of the run that this command continues; empty for a new one."""
        folder = self.folder
        if not folder.manifest.exists():
            found = [path.name for name in _NOT_OURS.split() for path in folder.path.glob(name)]
            if found:
                raise InputError(
                    f"output_dir {folder.path} holds {found[0]} but no murphy run; choose another"
                )
            return {}
        manifest = folder.read_manifest()
        changes = self._identity.changes(folder, manifest, self.config["allow_code_changes"])
        if changes and folder.has_begun():
            raise InputError(
                f"output_dir {folder.path} holds a run with other settings ({'; '.join(changes)}). "
                "Restore them to continue it, or choose another output_dir."
            )
        return {} if changes else manifest

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the folder, and give every rank the manifest, with the checks made so far."""

        def lock_and_read() -> dict[str, Any]:
            stack.enter_context(exclusive(self.folder.path))
            if manifest := self.inspect():
                return manifest
            shutil.rmtree(self.folder.path / "evaluations", ignore_errors=True)
            return {"id": secrets.token_hex(4), "finished": False, "step": 0, "checks": {}}

        with contextlib.ExitStack() as stack:
            self.manifest = ranks.on_main(lock_and_read)
            yield

    def first_step(self, resume: str | bool | None) -> int | None:
        """The step that the claimed run continues from; None if it has reached its last."""
        folder, manifest, last_step = self.folder, self.manifest, self.config["max_steps"]
        if manifest["finished"] and manifest["step"] >= last_step:
            logger.warning(
                "This run finished at step %d, and is left as it is. "
                "A larger max_steps extends it.",
                manifest["step"],
            )
            return None
        step = last_whole_step(folder)
        names_a_path = isinstance(resume, str) and resume.lower() != "true"
        if names_a_path and Path(str(resume)).resolve() != folder.checkpoint(step).resolve():
            raise InputError(
                "resume_from_checkpoint: a run continues from the last checkpoint in its own "
                "output_dir, by itself"
            )
        if manifest["finished"] and manifest["step"] not in folder.checkpoint_steps():
            raise InputError(
                f"the run in {folder.path} is finished and has no last checkpoint to extend; "
                "choose another output_dir"
            )
        if step > last_step:
            raise InputError(
                f"max_steps is {last_step}, but the run in {folder.path} has reached step {step}"
            )
        if step:
            verb = "Extending the finished run" if manifest["finished"] else "Continuing"
            logger.info("%s from step %d", verb, step)
        return step

    def begin(self, step: int, **facts: Any) -> None:
        """Store the manifest with these `facts`, and drop what was written after `step`."""
        warn_of_mended_formula(self.manifest, self.config, step)
        self.update(
            finished=False,
            config=self.config,
            versions=_versions(),
            identity=self._identity.values,
            informative=INFORMATIVE_FORMULA,
            **facts,
        )
        folder = self.folder
        write_jsonl(folder.metrics, [row for row in folder.read_metrics() if row["step"] <= step])
        for later in (number for number in folder.tree_steps() if number > step):
            folder.trees(later).unlink()
        for later in (number for number in folder.evaluation_steps() if number > step):
            shutil.rmtree(folder.evaluation(later))

    def update(self, **values: Any) -> None:
        """Put these values into the manifest, and store it."""
        self.manifest |= values
        write_json(self.folder.manifest, {"format": RUN_FORMAT, **self.manifest})


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
