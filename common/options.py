"""How an option is declared, once: as a dataclass field with its type, bounds, default and help.

Training options, the arguments of pieces and the commands' flags are all declared in this way.
Validation, `--help`, a run's identity and docs/options.md follow from the declarations.
"""

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, replace
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import pydantic

from .errors import InputError, refusing

Share = Annotated[float, pydantic.Field(gt=0, le=1)]
_IDLE_WORDS = ("none", "no", "auto")
# Without this, "Input should be a valid number, unable to parse..." is "be a valid number".
_PYDANTICS_FILLER = re.compile(r"^(\w+ should|Value error, must) |, unable to .*")


@dataclass(frozen=True)
class Condition:
    """What must hold for an option to mean anything. `text` completes "OPTION needs ..."."""

    text: str
    holds: Callable[[Any], object]  # takes the object that has the option


@dataclass(frozen=True)
class Declaration:
    """All that is known of an option besides its name and default."""

    help: str = ""
    needs: tuple[Condition, ...] = ()
    may_change: bool = False  # on resume: it changes where or how fast a run goes, not its result
    piece: str | None = None  # the piece whose argument it is another spelling of
    refused: str = ""  # why it is not supported
    same_as_default: tuple[Any, ...] = ()  # values that ask for what happens anyway
    rule: Any = None  # what pydantic validates a value as; by default the field's annotation
    flag: Mapping[str, Any] = field(default_factory=dict)  # further settings for argparse


@dataclass(frozen=True)
class Option:
    """One declared option of a class."""

    name: str
    kind: Any  # its type, without the bounds
    default: Any
    declared: Declaration
    is_ours: bool = True  # False if it is inherited from a library

    @property
    def takes_list(self) -> bool:
        """Whether it holds several values. One value may then stand for a list."""
        if get_origin(self.kind) in (list, tuple):
            return True
        choices = get_args(self.kind)
        return any(get_origin(kind) is list for kind in choices) and str not in choices

    def read(self, value: Any) -> Any:
        """A value from a flag, YAML or Python, in the option's type and within its bounds.

        None stands for the default, unless the type allows None.
        """
        if self.takes_list and self.is_ours and value is not None:
            value = [_path_as_text(item) for item in listed(value)]
        try:
            return _validator(self.declared.rule).validate_python(_path_as_text(value))
        except pydantic.ValidationError as error:
            if value is None and self.default is not MISSING:
                return self.read(self.default)
            problem = error.errors()[0]
            demand = _PYDANTICS_FILLER.sub("", problem["msg"])
            raise InputError(f"{self.name} must {demand}, not {problem['input']!r}") from None

    def is_changed(self, value: Any) -> bool:
        """Whether the value asks for anything that the default does not."""
        return not is_same(value, self.default) and value not in self.declared.same_as_default

    def is_asked_for(self, value: Any, named: Collection[str]) -> bool:
        """Whether the user expects an effect: they changed it, or `named` it with its default.

        A default that turns something off, as `beta: 0` does, asks for no effect.
        """
        is_idle = not value or value in (*_IDLE_WORDS, *self.declared.same_as_default)
        return self.is_changed(value) or (self.name in named and not is_idle)

    def check_meaningful(self, owner: Any, named: Collection[str]) -> None:
        """Refuse the option if `owner` asks for it, and it would be ignored."""
        if not self.is_asked_for(getattr(owner, self.name), named):
            return
        if self.declared.refused:
            raise InputError(f"{self.name} is not supported: {self.declared.refused}")
        for condition in self.declared.needs:
            if not condition.holds(owner):
                raise InputError(f"{self.name} needs {condition.text}")


# Kept apart from a field's metadata, because transformers' parser hands all of that to argparse.
_DECLARATIONS: dict[Field[Any], Declaration] = {}


def option(default: Any, text: str, *needs: Condition, **rest: Any) -> Any:
    """A dataclass field for an option. `rest` are the other fields of its `Declaration`.

    Example:
        prune_keep: PositiveInt = option(4, "Siblings to keep.", PRUNING)
    """
    return _field(default, Declaration(text, needs, **rest))


def read_argument(name: str, kind: Any, value: Any) -> Any:
    """An argument that is not declared as an option, but whose type is known."""
    return Option(name, kind, MISSING, Declaration(rule=kind)).read(value)


def same_as(owner: type, name: str, default: Any = MISSING, **changes: Any) -> Any:
    """A field that is another spelling of one that `owner` declares, with its bounds and help."""
    original = declared_options(owner)[name]
    default = original.default if default is MISSING else default
    return _field(default, replace(original.declared, **changes))


@cache
def declared_options(owner: type) -> dict[str, Option]:
    """The fields of a class that were made with `option`, by name.

    A subclass that gives one another default keeps its declaration.
    """
    options = {}
    for base in reversed(owner.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            item = vars(base).get("__dataclass_fields__", {}).get(name)
            if declared := _DECLARATIONS.get(item):
                declared = replace(declared, rule=declared.rule or annotation)
                options[name] = Option(name, type_hints(base)[name], default_of(item), declared)
            elif item and name in options:
                options[name] = replace(options[name], default=default_of(item))
    return options


def default_of(item: Field[Any]) -> Any:
    """A field's default, also where a factory makes it."""
    return item.default_factory() if callable(item.default_factory) else item.default


def listed(value: Any) -> list[Any]:
    """An option that takes one item or several, as a list."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def is_same(first: Any, second: Any) -> bool:
    """Whether two values of an option are equal. A tuple equals a list of the same items."""
    return listed(first) == listed(second)


def located(place: object) -> contextlib.AbstractContextManager[None]:
    """An `InputError` within this begins with the place that the value came from."""
    return refusing(str(place), InputError)


type_hints = cache(get_type_hints)


def _field(default: Any, declared: Declaration) -> Any:
    metadata = {"help": declared.help}
    if isinstance(default, list):
        made: Any = field(default_factory=default.copy, metadata=metadata)
    else:
        made = field(default=default, metadata=metadata)
    _DECLARATIONS[made] = declared
    return made


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@cache
def _validator(rule: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(rule, config=pydantic.ConfigDict(allow_inf_nan=False))
