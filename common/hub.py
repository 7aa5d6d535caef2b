"""Fetches a task set from the Hugging Face hub, and keeps a copy that works offline and read-only."""

import contextlib
import json
import os
from pathlib import Path

from .cache import cache_folder
from .errors import InputError
from .files import write_text
from .records import Record, make_record, read_records


def copy_path(repo: str, split: str, config: str | None = None) -> Path:
    name = "--".join(filter(None, (repo, config, split))).replace("/", "--")
    return cache_folder() / "tasks" / f"{name}.jsonl"


def hub_records(
    repo: str, split: str, config: str | None = None, *, refresh: bool = False
) -> list[Record]:
    """An empty `split` means the only one. With `refresh`, the copy serves only when the hub does not."""
    copy = copy_path(repo, split, config)
    if copy.exists() and (not refresh or os.environ.get("HF_HUB_OFFLINE", "0") not in ("0", "")):
        return read_records(copy)
    import datasets

    try:
        loaded = datasets.load_dataset(repo, config, split=split or None)
    except Exception as error:  # the hub's clients raise a dozen unrelated types
        if copy.exists():
            return read_records(copy)
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"cannot load {repo} from the hub, and no such file exists ({cause}). "
            "Check the name, pass a local file, or run `murphy prepare` where there is a network."
        ) from None
    if isinstance(loaded, dict):
        if len(loaded) > 1:
            raise InputError(
                f"{repo} has the splits {', '.join(map(str, loaded))}; name one, as in {repo}:{next(iter(loaded))}"
            )
        loaded = next(iter(loaded.values()))
    rows = list(loaded)
    with contextlib.suppress(OSError):
        write_text(copy, "".join(json.dumps(row, default=str) + "\n" for row in rows))
    return [make_record(row, f"{repo}, row {number}") for number, row in enumerate(rows, 1)]
