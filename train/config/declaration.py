"""How an option is declared, once: its default, help, bounds, and whether it may change on resume.

Validation, the run's identity, `--help` and docs/options.md all follow from the declarations.
"""

import copy
import math
import os
from collections.abc import Callable, Collection
from dataclasses import Field, dataclass, field, fields
from functools import cache
from typing import Any, Self, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from ...common.errors import InputError


@dataclass(frozen=True)
class Bounds:
    """The finite numbers that an option takes."""

    above: float | None = None
    at_least: float | None = None
    below: float = math.inf
    at_most: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            (value > -math.inf if self.above is None else value > self.above)
            and (self.at_least is None or value >= self.at_least)
            and value < self.below
            and (self.at_most is None or value <= self.at_most)
        )

    def __str__(self) -> str:
        limits = {
            name: value for name, value in vars(self).items() if value not in (None, math.inf)
        }
        return " and ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in limits.items())


POSITIVE = Bounds(above=0)
NOT_NEGATIVE = Bounds(at_least=0)
FINITE = Bounds()


@dataclass(frozen=True)
class Condition:
    """What must hold for an option to mean anything. `text` completes "OPTION needs ..."."""

    text: str
    holds: Callable[[Any], object]  # takes the whole config


@dataclass(frozen=True)
class Declaration:
    """All that is known of an option besides its name, type and default."""

    help: str = ""
    bounds: Bounds | None = None
    choices: Collection[str] | None = None  # for choices that users can add to
    may_change: bool = False  # on resume: it changes where or how fast a run goes, not its result
    needs: tuple[Condition, ...] = ()
    piece: str | None = None  # the piece whose argument it is
    refused: str = ""  # why it is not supported
    same_as_default: tuple[Any, ...] = ()  # other values that ask for what happens anyway

    def check(self, name: str, value: Any) -> None:
        """Refuse a value outside the bounds or the choices."""
        if self.choices is not None and value not in self.choices:
            raise InputError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}")
        for number in value if isinstance(value, list) else [value]:
            if self.bounds is not None and number is not None and number not in self.bounds:
                raise InputError(f"{name} must be {str(self.bounds) or 'finite'}, not {number}")

    @property
    def full_help(self) -> str:
        """The help with the bounds and the conditions."""
        sentences = [self.help]
        if self.bounds and str(self.bounds):
            sentences.append(f"{str(self.bounds).capitalize()}.")
        if self.needs:
            sentences.append(f"Needs {' and '.join(condition.text for condition in self.needs)}.")
        return " ".join(filter(None, sentences))


# Kept apart from a field's metadata, because transformers' parser hands all of that to argparse.
_DECLARATIONS: dict[Field[Any], Declaration] = {}


def option(default: Any, text: str, *needs: Condition, **rest: Any) -> Any:
    """A dataclass field for an option. `rest` are the other fields of its `Declaration`."""
    declaration = Declaration(help=text, needs=needs, **rest)
    metadata = {"help": declaration.full_help}
    if isinstance(default, list):
        made = field(default_factory=lambda: copy.copy(default), metadata=metadata)
    else:
        made = field(default=default, metadata=metadata)
    _DECLARATIONS[made] = declaration  # pyright: ignore[reportArgumentType]
    return made


def declaration_of(item: Field[Any]) -> Declaration | None:
    """What `option` was told about a field; None if the field was made in another way."""
    return _DECLARATIONS.get(item)


def default_of(item: Field[Any]) -> Any:
    """A field's default, also where a factory makes it."""
    return item.default_factory() if callable(item.default_factory) else item.default


class KnowsNamedOptions:
    """A base for a config, which can then tell the options that the user set from the others."""

    named: frozenset[str]

    def __new__(cls, *_: Any, **options: Any) -> Self:
        """A parser passes every option, so then only those that differ from their default count."""
        config = super().__new__(cls)
        defaults = {item.name: default_of(item) for item in fields(cls) if item.init}  # pyright: ignore[reportArgumentType]
        given = {name: value for name, value in options.items() if value is not None}
        if options.keys() == defaults.keys():
            given = {name: value for name, value in given.items() if value != defaults[name]}
        config.named = frozenset(given)
        return config


def converted(name: str, kind: Any, value: Any) -> Any:
    """The value in the option's type: YAML reads 1e-6 as text, and an item may stand for a list."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    takes_list = any(get_origin(part) is list for part in (kind, *get_args(kind)))
    if takes_list and isinstance(value, str | int | float):
        value = [value]
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name}: {error.errors()[0]['msg'].lower()}, not {value!r}") from None


_adapter = cache(TypeAdapter)
