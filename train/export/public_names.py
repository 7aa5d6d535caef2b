"""Names for a model card. It is published, so they hold no local path and no credential."""

import os
import re
from pathlib import Path

from ...common.pieces import PieceSpec
from ...tasks.loading import HUB_IDS, parse_spec

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.jsonl)(?<!\.json)(?<!\.gz)(?<!sv)(?<!\.parquet)")
_CACHED_MODEL = re.compile(r"models--([\w.-]+?)--([\w.-]+)/snapshots/")
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")


def last_part(path: str | os.PathLike[str]) -> str:
    """A file's or folder's own name."""
    return Path(os.path.abspath(path)).name


def hub_id(name: str, path: Path) -> str | None:
    """The repository that `name` stands for, if it is no local `path` but for the hub's cache."""
    if cached := _CACHED_MODEL.search(name):
        return "/".join(cached.groups())
    return name if _HUB_ID.fullmatch(name) and not os.path.exists(path) else None


def public_tasks(spec: str, path: Path) -> tuple[str, str | None]:
    """A task set's name with its split, and its hub repository. `path` is where it may be."""
    name, split = parse_spec(spec)
    repo = HUB_IDS.get(name) or hub_id(name, path)
    return ":".join(filter(None, (name if repo else last_part(name), split))), repo


def public_piece(text: str) -> str:
    """A piece or a reward function. Text among the arguments of a user's own could be a key."""
    spec = PieceSpec.parse(text, "a piece")
    if spec.is_built_in and spec.target.isidentifier():
        return str(spec)
    if spec.runs_anew:
        spec = PieceSpec(spec.target.rpartition("/")[2], spec.arguments)
    return _QUOTED.sub("...", str(spec))
