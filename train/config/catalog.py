"""Looks up an option of a config class, ours or inherited: its type, default and declaration."""

import difflib
from collections.abc import Collection
from dataclasses import Field, fields, replace
from functools import cache
from typing import Any

from pydantic import StrictBool
from transformers import TrainingArguments
from trl import ModelConfig

from ...common.errors import InputError
from ...common.options import Declaration, Option, declared_options, default_of, type_hints
from .inherited import INHERITED, UNKNOWN

_LIBRARY_OPTIONS = {item.name for item in (*fields(TrainingArguments), *fields(ModelConfig))}
_USERS_OWN = Declaration(may_change=True)  # a field that a subclass of the config adds
# How the libraries' types are validated. They take more than they say of the others, and of text.
_RULES: dict[Any, Any] = {kind: kind for kind in (bool, int, float)}
_RULES |= {kind | None: kind | None for kind in (bool, int, float)}
_RULES |= {kind: kind | StrictBool for kind in (str, str | None)}


@cache
def options_of(config_class: type) -> dict[str, Option]:
    """All the options of `MurphyConfig`, or of a subclass, by name."""
    ours, kinds = declared_options(config_class), type_hints(config_class)
    return {
        item.name: ours.get(item.name) or _inherited(item, kinds[item.name])
        for item in fields(config_class)
        if item.init
    }


def refuse_unknown(name: str, known: Collection[str], advice: str = "see --help") -> None:
    """Raise `InputError` with the nearest name, unless the option is known."""
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
        hint = f"did you mean {close[0]}?" if close else advice
        raise InputError(f"unknown option {name}; {hint}")


def _inherited(item: Field[Any], kind: Any) -> Option:
    declared = INHERITED.get(item.name, UNKNOWN if item.name in _LIBRARY_OPTIONS else _USERS_OWN)
    declared = replace(declared, rule=declared.rule or _RULES.get(kind, Any), flag=item.metadata)
    return Option(item.name, kind, default_of(item), declared, is_ours=False)
