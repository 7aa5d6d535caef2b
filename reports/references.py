"""Optional files that a comparison also shows: published figures, and the tasks' domains."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from ..common.errors import InputError
from ..common.files import read_text
from ..common.yaml_files import parse_yaml
from .methods import Method

T = TypeVar("T")
_Percent = Annotated[float, Field(ge=0, le=100)]


class PublishedFile(BaseModel):
    """The file that `--published` names."""

    model_config = ConfigDict(extra="forbid")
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
    return _read(path, TypeAdapter(PublishedFile))


def read_domains(path: Path) -> dict[str, list[str]]:
    """Task id: its domains, as in BigCodeBench's `task2domain.json`."""
    domains = _read(path, TypeAdapter(dict[str | int, list[str] | str]))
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


def _read(path: Path, shape: TypeAdapter[T]) -> T:
    """A JSON or YAML file of this shape."""
    text = read_text(path)
    try:
        value: Any = json.loads(text)  # YAML would refuse its tabs, and a file of over a megabyte
    except (ValueError, RecursionError):
        value = parse_yaml(text.expandtabs() if text.lstrip().startswith("{") else text, path)
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = " > ".join(map(str, first["loc"])) or "the top"
        raise InputError(f"{path}, at {place}: {first['msg']}") from None
