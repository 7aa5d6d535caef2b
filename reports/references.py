"""Optional files that a comparison shows beside the results: published figures, and the tasks' domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from ..common.errors import InputError
from ..common.files import read_text
from .methods import Method

T = TypeVar("T")


class PublishedFile(BaseModel):
    model_config = ConfigDict(extra="forbid")
    source: str
    note: str = ""
    figures: dict[
        str, dict[str, dict[PositiveInt, Annotated[float, Field(ge=0, le=100)]]]
    ]  # in percent


@dataclass
class PublishedFigure:
    backbone: str
    method: str
    iteration: int
    published: float  # a fraction, like every other rate
    measured: float | None
    measured_interval: tuple[float, float] | None


@dataclass
class Published:
    source: str
    note: str
    figures: list[PublishedFigure]


def read_published(path: Path) -> PublishedFile:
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
    ours = {
        ((method.backbone or "").casefold(), method.method.casefold()): method for method in methods
    }
    figures = []
    for backbone, by_method in file.figures.items():
        if backbone.casefold() not in {name.casefold() for name in backbones}:
            continue
        for name, by_iteration in by_method.items():
            method = ours.get((backbone.casefold(), name.casefold()))
            for k, percent in sorted(by_iteration.items()):
                figure = PublishedFigure(backbone, name, k, round(percent / 100, 10), None, None)
                if method and k <= len(method.by_iteration):
                    figure.measured, figure.measured_interval = (
                        method.by_iteration[k - 1],
                        method.intervals[k - 1],
                    )
                figures.append(figure)
    return Published(file.source, file.note, figures)


def _read(path: Path, shape: TypeAdapter[T]) -> T:
    text = read_text(path)
    try:
        value: Any = yaml.safe_load(text.expandtabs() if text.lstrip().startswith("{") else text)
        return shape.validate_python(value)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML or JSON ({error.problem})") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML or JSON ({error})") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path}, at {' > '.join(map(str, first['loc'])) or 'the top'}: {first['msg']}"
        ) from None
