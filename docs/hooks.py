"""Lets mkdocstrings read the source, whose folders become the package `murphy` only on install."""

import tempfile
import tomllib
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority

_ROOT = Path(__file__).resolve().parent.parent
_search_path = tempfile.TemporaryDirectory(prefix="murphy-docs-")


def on_startup(**_: object) -> None:
    """Link each folder under the name that it is installed as."""
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text())
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        if package == "murphy":  # it has only `__main__`
            continue
        link = Path(_search_path.name, *package.split("."))
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(_ROOT / folder)


@event_priority(50)  # before mkdocstrings reads its settings
def on_config(config: MkDocsConfig) -> None:
    """Have mkdocstrings look there first."""
    config.plugins["mkdocstrings"].config["handlers"]["python"]["paths"] = [_search_path.name]


def on_shutdown() -> None:
    """Remove the links."""
    _search_path.cleanup()
