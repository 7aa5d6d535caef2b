"""Looks up an option of a config class: its type, its default and its declaration."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, get_type_hints

from transformers import TrainingArguments
from trl import ModelConfig

from .declaration import Declaration, declaration_of, default_of
from .inherited import INHERITED, UNKNOWN

_LIBRARY_OPTIONS = {item.name for item in (*fields(TrainingArguments), *fields(ModelConfig))}
_USERS_OWN = Declaration(may_change=True)  # a field that a subclass of the config adds


@dataclass(frozen=True)
class Option:
    """One option, ours or inherited."""

    name: str
    kind: Any
    default: Any
    declared: Declaration
    is_ours: bool  # declared with `option`, and so listed with its help in docs/options.md

    def is_changed(self, value: Any) -> bool:
        """Whether the value asks for anything that the default does not."""
        return value != self.default and value not in self.declared.same_as_default


@cache
def options_of(config_class: type) -> dict[str, Option]:
    """All the options of `MurphyConfig`, or of a subclass, by name."""
    kinds = get_type_hints(config_class)  # not the fields' own types, which the parser rewrites
    options = {}
    for item in fields(config_class):
        # A subclass that gives an option another default keeps the option's declaration.
        versions = (vars(base).get("__dataclass_fields__", {}) for base in config_class.__mro__)
        found = (declaration_of(version[item.name]) for version in versions if item.name in version)
        ours = next(filter(None, found), None)
        other = INHERITED.get(item.name, UNKNOWN if item.name in _LIBRARY_OPTIONS else _USERS_OWN)
        if item.init:
            declared, default = ours or other, default_of(item)
            options[item.name] = Option(item.name, kinds[item.name], default, declared, bool(ours))
    return options
