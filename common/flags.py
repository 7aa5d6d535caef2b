"""Makes command-line flags of declared options. Each takes underscores as well as hyphens."""

import argparse
import functools
from collections.abc import Iterable, Sequence
from dataclasses import MISSING
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

from .errors import InputError
from .options import Condition, Option, declared_options, option

_Options = TypeVar("_Options")
_PLACEHOLDERS = {bool: "BOOL", int: "N", float: "X"}


class Parser(argparse.ArgumentParser):
    """A parser whose errors are as short as all our others."""

    def error(self, message: str) -> NoReturn:
        """Raise the message, which would otherwise come under a page of usage."""
        raise InputError(f"{message}; see `{self.prog} --help`")


def positional(metavar: str, text: str, **settings: Any) -> Any:
    """A field for an argument that is given without a flag. `settings` go to argparse."""
    return option(MISSING, text, flag={"positional": True, "metavar": metavar, **settings})


def switch(text: str, *needs: Condition) -> Any:
    """A field for a flag that takes no value."""
    return option(False, text, *needs, flag={"action": "store_true"})


def parser_for(options: type, command: str) -> argparse.ArgumentParser:
    """A command's parser, with a flag for each option of the class, which also describes it."""
    parser = Parser(f"murphy {command}", description=options.__doc__, allow_abbrev=False)
    add_flags(parser, declared_options(options).values())
    return parser


def parse(options: type[_Options], command: str, argv: Sequence[str]) -> _Options:
    """Read a command line into the class that declares its options."""
    args = options(**vars(parser_for(options, command).parse_args(argv)))
    check_flags(options, args, argv)
    return args


def check_flags(options: type, args: Any, argv: Sequence[str]) -> None:
    """Refuse a flag that the other flags would make meaningless."""
    named = [name_of_flag(word) for word in argv if word.startswith("--")]
    for item in declared_options(options).values():
        item.check_meaningful(args, named)


def name_of_flag(word: str) -> str:
    """The option that a word such as `--top-p=0.9` sets."""
    return word.lstrip("-").partition("=")[0].replace("-", "_")


def add_flags(parser: argparse.ArgumentParser, options: Iterable[Option], **common: Any) -> None:
    """Add a flag for each option. `common` are settings for all, such as another `default`."""
    for item in options:
        settings = {"default": item.default, **item.declared.flag, "help": _help(item), **common}
        if "action" not in settings:
            settings = {"action": functools.partial(_Read, item), **_shape(item), **settings}
        is_required = settings["default"] is MISSING
        if is_required:
            del settings["default"]
        if settings.pop("positional", False):
            parser.add_argument(item.name, **settings)
        else:
            parser.add_argument(*spellings(item.name), required=is_required, **settings)


def spellings(name: str) -> list[str]:
    """The flags for an option of this name."""
    return sorted({f"--{name.replace('_', '-')}", f"--{name}"})


class _Read(argparse.Action):
    """Stores a flag's words as the option reads them. `null` is None, as in YAML."""

    def __init__(self, item: Option, **settings: Any) -> None:
        super().__init__(**settings)
        self._option = item

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        is_null = values is None or (option_string and values in ("null", ["null"]))
        setattr(namespace, self.dest, None if is_null else self._option.read(values))


def _shape(item: Option) -> dict[str, Any]:
    """How many words the flag takes, and what `--help` calls them."""
    kinds = (item.kind, *get_args(item.kind))
    if item.takes_list:
        return {"nargs": "+"}
    if bool in kinds:
        return {"nargs": "?", "const": True, "metavar": "BOOL"}
    if get_origin(item.kind) is Literal:
        return {"metavar": "|".join(get_args(item.kind))}
    return {"metavar": next(filter(None, map(_PLACEHOLDERS.get, kinds)), None)}


def _help(item: Option) -> str:
    if item.declared.refused:
        return argparse.SUPPRESS
    text = item.declared.flag.get("help", item.declared.help)
    is_told = not item.default or item.default is MISSING or "Default" in text
    return text if is_told else f"{text} Default: {item.default}."
