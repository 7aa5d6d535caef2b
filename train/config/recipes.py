"""Reads YAML recipes and the command line into a MurphyConfig."""

import argparse
import difflib
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from trl import TrlParser

from ...common.errors import InputError
from ...common.pieces import PieceSpec
from ...common.yaml_files import read_yaml
from .catalog import options_of
from .declaration import converted
from .murphy_config import MurphyConfig
from .options import CODE_OPTIONS, FILE_OPTIONS
from .validation import parse_widths, read_value

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
_USAGE = "%(prog)s [--config NAME|FILE] [--option VALUE]"
_TEXT_TYPES = (str, str | None, list[str] | None)


def find_config(name: str, folder: Path = CONFIGS, beside: Path = Path()) -> Path:
    """A file, or one that ships in `folder`."""
    own, recipe = beside / name, folder / f"{name}.yaml"
    if recipe.is_file() and os.access(own, os.X_OK):  # a program of that name, as ./quickstart is
        return recipe
    for path in (own, recipe, folder / name):
        if path.is_file():
            return path
    shipped = ", ".join(sorted(path.stem for path in folder.glob("*.yaml")))
    raise InputError(f"no config {name!r}: it is no file, and not among {shipped}")


def read_recipe(name: str, beside: Path = Path(), within: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's options. `within` are the recipes that extend it."""
    path = find_config(name, beside=beside).resolve()
    if path in within:
        raise InputError(f"{path} extends itself")
    return resolve(read_yaml(path), path, (*within, path))


def resolve(
    recipe: Mapping[str, Any], source: Path, within: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """The recipes under `extends` come first, in order, and later values win."""
    parents = recipe.get("extends") or []
    options: dict[str, Any] = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        options |= read_recipe(str(parent), source.parent, within)
    try:
        for name, value in recipe.items():
            if name != "extends":
                options[name] = _read_option(str(name), value, source.parent)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return options


def parse_config(
    argv: Sequence[str], default_recipe: Callable[[Mapping[str, Any]], str] | None = None
) -> MurphyConfig:
    """The command line overrides the recipes, and later recipes override earlier ones.

    If it names neither a recipe nor a model, `default_recipe` is given its flags and names one.
    """
    first = argparse.ArgumentParser("murphy train", _USAGE, add_help=False, allow_abbrev=False)
    first.add_argument("--config", nargs="+", action="extend", default=[])
    first.add_argument("--num_generations", "--num-generations", nargs="+")  # also takes "[8,8]"
    known, rest = first.parse_known_args(argv)
    parser = _Parser([MurphyConfig], prog=first.prog, usage=_USAGE, allow_abbrev=False)  # pyright: ignore[reportArgumentType]
    parser.follow_declarations()
    flags = parser.given_flags(rest)
    recipes = known.config
    if default_recipe and not recipes and "model_name_or_path" not in flags:
        recipes = [default_recipe(flags)]
    options: dict[str, Any] = {}
    for recipe in recipes:
        options |= read_recipe(recipe)
    if known.num_generations:
        options["num_generations"] = parse_widths(known.num_generations)
    parser.set_defaults_with_config(**options)
    config = MurphyConfig(**vars(parser.parse_known_args(rest)[0]))
    config.named = frozenset(name for name, value in (options | flags).items() if value is not None)
    return config


class _Parser(TrlParser):
    """TRL's parser, with short errors."""

    def follow_declarations(self) -> None:
        """Leave refused options out of `--help`, and let `--use_vllm` alone mean true."""
        options = options_of(MurphyConfig)
        for action in self._actions:
            option = options.get(action.dest)
            if option and option.declared.refused:
                action.help = argparse.SUPPRESS
            if option and option.kind == bool | None and action.nargs is None:
                action.nargs, action.const = "?", True
            if action.dest == "distill_repairs":  # a weight, or a switch
                action.nargs, action.const, action.type = "?", True, str

    def given_flags(self, words: Sequence[str]) -> dict[str, Any]:
        """The options that these words set, without any default. An unknown one is refused."""
        names = options_of(MurphyConfig)
        unset = argparse.Namespace(**dict.fromkeys(names, None))
        values, unknown = self.parse_known_args(words, unset)
        if unknown:
            _refuse_unknown(re.sub(r"^-+|=.*", "", unknown[0]).replace("-", "_"), names)
            raise InputError(f"unexpected argument {unknown[0]!r}")
        return {name: value for name, value in vars(values).items() if value is not None}

    def error(self, message: str) -> NoReturn:
        """Raise the message, which would otherwise come under a page of usage."""
        raise InputError(message)


def _read_option(name: str, value: Any, folder: Path) -> Any:
    options = options_of(MurphyConfig)
    _refuse_unknown(name, options)
    value = read_value(options[name], value)
    if name in CODE_OPTIONS:
        return _with_paths(value, name, folder)
    if name in FILE_OPTIONS and value and not Path(value).exists() and (folder / value).is_file():
        return str(folder / value)  # as for a Python file, the working folder comes first
    is_text = not options[name].is_ours and options[name].kind in _TEXT_TYPES
    is_text = is_text and not isinstance(value, bool)
    return converted(name, options[name].kind, value) if is_text else value


def _with_paths(value: Any, name: str, folder: Path) -> Any:
    """A Python file that is not in the working folder is looked for beside the recipe."""
    if value is None or isinstance(value, list):
        return value and [_with_paths(item, name, folder) for item in value]
    spec = PieceSpec.parse(value, name)
    if not spec.is_named:
        raise InputError(f"{name}: expected a name or file.py:name, not {value!r}")
    is_here = spec.beside(Path()) is not spec
    return str(spec if is_here else spec.beside(folder))


def _refuse_unknown(name: str, known: Collection[str]) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise InputError(f"unknown option {name}{hint}")
