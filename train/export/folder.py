"""Puts an export together. It is written aside, so that its folder never holds half a model."""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ...common.errors import InputError
from ...common.files import exclusive, write_text
from ...evaluation.exports import ADAPTER, RECORD, ExportRecord
from ...evaluation.origin import trained_templates
from ...evaluation.provenance import weights_digest
from ...evaluation.trained_files import has_fine_changes
from ..run.best import read_best
from .card import CARD, model_card
from .lineage import Lineage
from .prompts import prompt_files, prompt_options
from .public_names import last_part
from .results import THIS, results_in, results_in_run
from .snapshot import Snapshot
from .weights import dtype_name, save_model

logger = logging.getLogger(__name__)

_STAGING = ".exporting"


def export_run(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
    dtype: str | torch.dtype | None = None,
    evaluations: Sequence[str | os.PathLike[str]] = (),
    license: str | None = None,
    templates: str | None = None,
    overwrite: bool = False,
) -> Path:
    """`murphy export` from Python, with the same options.

    Returns the folder. If that holds the same export already, it is left as it is.

    Args:
        run: The run's folder, or one of its checkpoints.
        out: The export's folder.
        checkpoint: `best`, `last` or a step. By default the run's final model.
        dtype: `float32`, `bfloat16` or `float16`. By default one that vLLM serves rightly.
        evaluations: Folders of `murphy eval`, whose results the model card is to give.
        license: The model's own. By default that of the base model.
        templates: The templates file of a run of format 1, if that file has moved.
        overwrite: Replace another export in `out`.

    Example:
        ```python
        export_run("runs/murphy", "exports/coder", checkpoint="best")
        ```
    """
    snapshot, folder = Snapshot.choose(run, checkpoint), Path(os.path.expanduser(out))
    earlier = ExportRecord.find(folder)
    trained_with = trained_templates(snapshot.run, templates)
    texts = prompt_files(snapshot.run, trained_with)
    digests = set(snapshot.digests)
    if earlier and earlier.source_weights in digests:
        digests.add(weights_digest(folder) or "")
    record = _describe(snapshot, dtype_name(dtype, snapshot), license)
    more = results_in([Path(one) for one in evaluations], snapshot, digests)
    record = replace(record, results=record.results + more)

    if (
        earlier
        and not overwrite
        and _is_whole(folder, earlier)
        and replace(earlier, files=[]) == record
    ):
        logger.info("%s holds this export already.", folder)
        return folder
    _refuse_to_lose_files(folder, earlier, overwrite)
    if all(result.model != THIS for result in record.results):
        logger.warning(
            "Step %d has not been evaluated, so the card has no results. Add some with "
            "`murphy eval` and --evaluations.",
            snapshot.step,
        )
    with _staged(folder, replaced=earlier.files if earlier else []) as staging:
        tokenizer = save_model(snapshot, record.dtype, staging)
        record = replace(record, files=sorted({*_files_in(staging), *texts, CARD, RECORD}))
        name = _name_in_card(folder)
        texts[CARD] = model_card(name, record, trained_with, tokenizer, snapshot.manifest)
        for file_name, text in texts.items():
            write_text(staging / file_name, text)
        record.save(staging)
    logger.info("Step %d is exported to %s, in %s.", snapshot.step, folder, record.dtype)
    return folder


def _describe(snapshot: Snapshot, dtype: str, license: str | None) -> ExportRecord:
    """The export's record, but for its files."""
    manifest, best = snapshot.manifest, read_best(snapshot.run)
    lineage = Lineage.of(snapshot.run, snapshot.step)
    return ExportRecord(
        run_id=manifest["id"],
        step=snapshot.step,
        chosen_by=best.metric if best and best.step == snapshot.step else None,
        dtype=dtype,
        source_weights=weights_digest(snapshot.folder),
        options=prompt_options(manifest["config"]),
        backbone=lineage.backbone,
        backbone_on_hub=lineage.backbone_on_hub,
        license=license or lineage.licenses.get(lineage.backbone),
        licenses=lineage.licenses,
        stages=lineage.stages,
        results=results_in_run(snapshot),
        versions=manifest["versions"],
        files=[],
        has_fine_changes=has_fine_changes(snapshot.run),
    )


def _name_in_card(folder: Path) -> str:
    """The card may be published, so it shows no path outside the working folder."""
    return last_part(folder) if folder.is_absolute() or ".." in folder.parts else str(folder)


def _is_whole(folder: Path, record: ExportRecord) -> bool:
    return all((folder / name).exists() for name in record.files)


def _refuse_to_lose_files(folder: Path, earlier: ExportRecord | None, overwrite: bool) -> None:
    """Hidden files may stay, so that the folder can be a clone of the model's repository."""
    if earlier and not overwrite:
        raise InputError(
            f"{folder} holds another export (step {earlier.step} of run {earlier.run_id}, in "
            f"{earlier.dtype}); replace it with --overwrite, or choose another --out"
        )
    if not earlier and folder.exists():
        found = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
        if found:
            raise InputError(f"{folder} holds {found[0]} but no export; choose another --out")


@contextlib.contextmanager
def _staged(folder: Path, replaced: list[str]) -> Iterator[Path]:
    """What is written to the yielded folder then takes the place of the `replaced` files."""
    staging = folder / _STAGING
    with exclusive(staging):
        try:
            for name in _files_in(staging):  # left by an export that was killed
                (staging / name).unlink()
            yield staging
            written = _files_in(staging)
            if taken := [
                name for name in written - {*replaced, RECORD} if (folder / name).exists()
            ]:
                raise InputError(f"{folder / taken[0]} is no part of the export there; move it")
            # The record comes first and config.json last. In between, the folder is known to be
            # an export, and nothing takes it for a model.
            for name in sorted(set(replaced) - {RECORD}, key=lambda name: name != "config.json"):
                (folder / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # there is none, or it holds the user's files
                (folder / ADAPTER).rmdir()
            order = {RECORD: 0, "config.json": 2}
            for name in sorted(written, key=lambda name: order.get(name, 1)):
                (folder / name).parent.mkdir(exist_ok=True)
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _files_in(folder: Path) -> set[str]:
    """Their paths within it, but for hidden ones."""
    return {str(path.relative_to(folder)) for path in folder.rglob("[!.]*") if path.is_file()}
