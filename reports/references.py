"""Optional files that a comparison also shows: published figures, and the tasks' domains."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveInt

from ..common.files import read_text
from ..common.options import validated
from ..common.yaml_files import parse_yaml
from .methods import Method

_Percent = Annotated[float, Field(ge=0, le=100)]


class PublishedFile(BaseModel, extra="forbid"):
    """The file that `--published` names."""

    source: str
    note: str = ""
    figures: dict[str, dict[str, dict[PositiveInt, _Percent]]]  # by backbone, method and iteration


@dataclass
class PublishedFigure:
    """One published rate, with ours beside it if we measured the same."""

    backbone: str
    method: str
    iteration: int
    published: float  # a fraction, like every other rate
    measured: float | None
    measured_interval: tuple[float, float] | None


@dataclass
class Published:
    """The published figures that bear on a comparison, and where they come from."""

    source: str
    note: str
    figures: list[PublishedFigure]


def read_published(path: Path) -> PublishedFile:
    """Read and check a file of published figures."""
    return validated(PublishedFile, _read(path), path)


def read_domains(path: Path) -> dict[str, list[str]]:
    """Task id: its domains, as in BigCodeBench's `task2domain.json`."""
    domains = validated(dict[str | int, list[str] | str], _read(path), path)
    return {
        str(task): [names] if isinstance(names, str) else names for task, names in domains.items()
    }


def match_published(
    file: PublishedFile, backbones: set[str], methods: Sequence[Method]
) -> Published:
    """The published figures of `backbones`, each beside the same method's mean over seeds."""
    ours = {((one.backbone or "").casefold(), one.method.casefold()): one for one in methods}
    wanted = {name.casefold() for name in backbones}
    figures = []
    for backbone, by_method in file.figures.items():
        if backbone.casefold() not in wanted:
            continue
        for name, by_iteration in by_method.items():
            method = ours.get((backbone.casefold(), name.casefold()))
            for k, percent in sorted(by_iteration.items()):
                measured = method if method and k <= len(method.by_iteration) else None
                figure = PublishedFigure(
                    backbone=backbone,
                    method=name,
                    iteration=k,
                    published=round(percent / 100, 10),
                    measured=measured.by_iteration[k - 1] if measured else None,
                    measured_interval=measured.intervals[k - 1] if measured else None,
                )
                figures.append(figure)
    return Published(file.source, file.note, figures)


def _read(path: Path) -> Any:
    """The content of a JSON or YAML file."""
    text = read_text(path)
    try:
        return json.loads(text)  # YAML would refuse its tabs, and a file of over a megabyte
    except (ValueError, RecursionError):
        return parse_yaml(text.expandtabs() if text.lstrip().startswith("{") else text, path)
