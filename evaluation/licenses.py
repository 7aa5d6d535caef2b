"""The licence that a model's or a task set's card gives, if it gives one."""

import contextlib
from pathlib import Path

import huggingface_hub

from ..common.cache import cache_folder
from ..common.files import write_text
from ..common.hub import cached_model_file
from ..common.yaml_files import parse_yaml
from ..tasks.loading import HUB_IDS, parse_spec


def model_license(name: str) -> dict[str, str]:
    """From the card that came with the model's files. Empty if there is none."""
    card = Path(name) / "README.md" if Path(name).is_dir() else cached_model_file(name, "README.md")
    return _entry(name, card) if card else {}


def tasks_license(spec: str) -> dict[str, str]:
    """From a folder's README.md, or from the set's card on the hub. Empty if there is none."""
    name, _ = parse_spec(spec)
    if name == "starter":
        return {spec: "apache-2.0"}
    if name not in HUB_IDS and Path(name).exists():
        return _entry(spec, Path(name) / "README.md")
    repo = HUB_IDS.get(name, name)
    copy = cache_folder() / "cards" / f"{repo.replace('/', '--')}.md"
    if not copy.exists():
        with contextlib.suppress(Exception):  # a licence is never worth stopping a run for
            card = huggingface_hub.hf_hub_download(repo, "README.md", repo_type="dataset")
            write_text(copy, Path(card).read_text())
    return _entry(spec, copy)


def _entry(name: str, card: Path) -> dict[str, str]:
    """The licence in the YAML header of a card, under `name`."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        before, header = card.read_text().split("---", 2)[:2]
        given = parse_yaml(header, str(card))["license"]
        if given and not before.strip():
            return {name: ", ".join(given) if isinstance(given, list) else str(given)}
    return {}
