"""Fetches task sets from the Hugging Face hub, and finds the copies that work offline."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .cache import cache_folder
from .errors import InputError
from .files import write_pieces
from .records import Record, iter_records, make_record


class HubError(InputError):
    """The hub did not do what was asked of it."""


def copy_path(repo: str, split: str, config: str | None = None) -> Path:
    """Where the copy of one split is kept."""
    name = "--".join(filter(None, (repo, config, split))).replace("/", "--")
    return cache_folder() / "tasks" / f"{name}.jsonl"


def iter_hub_records(
    repo: str, split: str, config: str | None = None, *, refresh: bool = False
) -> Iterator[Record]:
    """The rows of a split, one at a time. An empty `split` means the only one.

    With `refresh`, the copy serves only when the hub does not.
    """
    copy = copy_path(repo, split, config)
    is_offline = os.environ.get("HF_HUB_OFFLINE", "0") not in ("0", "")
    if copy.exists() and (is_offline or not refresh):
        return iter_records(copy)
    import datasets

    try:
        loaded = datasets.load_dataset(repo, config, split=split or None)
    except Exception as error:  # the hub's clients raise a dozen unrelated types
        if copy.exists():
            return iter_records(copy)
        raise _unreachable(repo, error) from None
    rows = _only_split(repo, loaded) if isinstance(loaded, dict) else loaded
    with contextlib.suppress(OSError):  # the cache may be read-only
        write_pieces(copy, (json.dumps(row, default=str) + "\n" for row in rows))
    return (make_record(row, f"{repo}, row {number}") for number, row in enumerate(rows, 1))


def hub_file(repo: str, name: str) -> Path:
    """One file of a data set, for those whose loading script `datasets` no longer runs.

    It is kept beside the copies, which no sandbox can see, and not in the hub's own cache.
    """
    folder = cache_folder() / "tasks" / repo.replace("/", "--")
    if (folder / name).exists():
        return folder / name
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.hf_hub_download(repo, name, repo_type="dataset", local_dir=folder)
        )
    except Exception as error:  # as above
        raise _unreachable(repo, error) from None


def cached_model_file(model: str, name: str, revision: str | None = None) -> Path | None:
    """A hub model's file, if the hub's cache has it. Nothing is downloaded."""
    import huggingface_hub

    try:
        found = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
    except ValueError:  # `model` is a path, and no hub id
        return None
    return Path(found) if isinstance(found, str) else None


def _only_split(repo: str, splits: dict[Any, Any]) -> Iterable[Any]:
    if len(splits) > 1:
        raise InputError(
            f"{repo} has the splits {', '.join(map(str, splits))}; "
            f"name one, as in {repo}:{next(iter(splits))}"
        )
    return next(iter(splits.values()))


def _unreachable(repo: str, error: Exception) -> HubError:
    cause = str(error).strip().partition("\n")[0][:300]
    return HubError(
        f"cannot load {repo} from the hub, and no such file exists ({cause}). "
        "Check the name, pass a local file, or run `murphy prepare` where there is a network."
    )
