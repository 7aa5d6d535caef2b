"""Reads YAML recipes and the command line into a MurphyConfig."""

import argparse
import difflib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...common.flags import Parser, add_flags, name_of_flag, spellings
from ...common.options import listed, located
from ...common.pieces import PieceSpec
from ...common.yaml_files import parse_yaml, read_yaml
from .catalog import options_of, refuse_unknown
from .murphy_config import MurphyConfig
from .options import CODE_OPTIONS, ENVIRONMENT_OPTIONS, FILE_OPTIONS
from .trl_options import TRL_OPTIONS, in_our_names

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
COMBINED = CONFIGS / "combined" / "recipes.yaml"  # a row for each method, model and hardware
COMMAND_LINE = Path("the command line")  # where errors say that a value came from
_CHOOSE_PIECES = ("task_sampler", "allocation", "algorithm", "loss", "warm_start")
_USAGE = "%(prog)s [--config NAME|FILE] [--option VALUE]"


def find_config(name: str, folder: Path = CONFIGS, beside: Path = Path()) -> Path:
    """A file, or one that ships in `folder`."""
    own, recipe = beside / name, folder / f"{name}.yaml"
    if recipe.is_file() and os.access(own, os.X_OK):  # a program of that name, as ./quickstart is
        return recipe
    for path in (own, recipe, folder / name):
        if path.is_file():
            return path
    raise InputError(f"no config {name!r}: it is no file, and {_nearest(name, folder)}")


def _nearest(name: str, folder: Path) -> str:
    """What to try in place of a name that does not ship."""
    shipped = shipped_names(folder)
    parts = [f"parts/{path.stem}" for path in folder.glob("parts/*.yaml")]
    if close := difflib.get_close_matches(name.lower().removesuffix(".yaml"), shipped + parts, n=1):
        return f"none that ships; did you mean {close[0]}?"
    if folder == CONFIGS:
        return "none that ships; `murphy train --help` lists those"
    return f"not among {', '.join(shipped)}"


def shipped_names(folder: Path = CONFIGS) -> list[str]:
    """The names of the recipes, or of the experiments in their folder."""
    rows = read_yaml(COMBINED) if folder == CONFIGS else ()
    return sorted([*rows, *(path.stem for path in folder.glob("*.yaml"))])


def read_recipe(name: str, beside: Path = Path(), within: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's options. `within` are the recipes that extend it."""
    row_name = name.rpartition("configs/")[2].removesuffix(".yaml")  # as if the row were a file
    row = read_yaml(COMBINED).get(row_name)
    if row and not (beside / name).is_file():
        del row["hardware"]
        return resolve(row | {"output_dir": f"runs/{row_name}"}, COMBINED, within)
    path = find_config(name, beside=beside).resolve()
    if path in within:
        raise InputError(f"{path} extends itself")
    return resolve(read_yaml(path), path, (*within, path))


def resolve(
    recipe: Mapping[str, Any], source: Path, within: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """The recipes under `extends` come first, in order, and later values win."""
    options: dict[str, Any] = {}
    for parent in listed(recipe.get("extends") or None):
        options = overridden(options, read_recipe(str(parent), source.parent, within))
    with located(source):
        own = in_our_names({str(name): recipe[name] for name in recipe if name != "extends"})
        own = {name: _read_option(name, value, source.parent) for name, value in own.items()}
    return overridden(options, own)


def overridden(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """The options of both, where the later ones win.

    A recipe may spell out a default of its pieces, as `murphy` does with `credit: mars`. If another
    piece is chosen later, that default is dropped, since it would conflict with the new piece.
    """
    options, kept = options_of(MurphyConfig), dict(earlier)
    if not later.keys().isdisjoint(_CHOOSE_PIECES):
        for name, value in earlier.items():
            if options[name].declared.piece and not options[name].is_changed(value):
                del kept[name]
    if any(map(later.get, ENVIRONMENT_OPTIONS)):  # a later one replaces either
        kept = {name: kept[name] for name in kept if name not in ENVIRONMENT_OPTIONS}
    return kept | dict(later)


def parse_config(
    argv: Sequence[str], default_recipe: Callable[[Mapping[str, Any]], str] | None = None
) -> MurphyConfig:
    """The command line overrides the recipes, and later recipes override earlier ones.

    If it names neither a recipe nor a model, `default_recipe` is given its flags and names one.
    """
    flags = _read_flags(argv)
    recipes = flags.pop("config")
    if default_recipe and not recipes and "model_name_or_path" not in flags:
        recipes = [default_recipe(flags)]
    options = resolve({"extends": recipes}, COMMAND_LINE)
    return MurphyConfig(**overridden(options, in_our_names(flags)))


def _read_flags(argv: Sequence[str]) -> dict[str, Any]:
    """The recipes under `config`, and the options that the words set, without any default."""
    options = options_of(MurphyConfig)
    parser = Parser("murphy train", _USAGE, argument_default=argparse.SUPPRESS, allow_abbrev=False)
    recipes = f"YAML files, or any of {', '.join(shipped_names())}."
    parser.add_argument("--config", nargs="+", action="extend", default=[], help=recipes)
    add_flags(parser, options.values(), default=argparse.SUPPRESS)
    for name in options:
        if options[name].default is True:  # as in transformers, `--no_NAME` turns it off
            parser.add_argument(*spellings(f"no_{name}"), dest=name, action="store_false")
    for name in TRL_OPTIONS:
        as_yaml = functools.partial(parse_yaml, where=name)
        hidden = argparse.SUPPRESS
        parser.add_argument(*spellings(name), nargs="?", const=True, type=as_yaml, help=hidden)
    values, unknown = parser.parse_known_args(argv)
    if unknown:
        if unknown[0].startswith("-"):
            refuse_unknown(name_of_flag(unknown[0]), options)
        raise InputError(f"unexpected argument {unknown[0]!r}")
    return vars(values)


def _read_option(name: str, value: Any, folder: Path) -> Any:
    options = options_of(MurphyConfig)
    refuse_unknown(name, options)
    if value is None:
        return None
    value = options[name].read(value)
    if name in CODE_OPTIONS:
        return _with_paths(value, name, folder)
    if name in FILE_OPTIONS and value and not Path(value).exists() and (folder / value).is_file():
        return str(folder / value)  # as for a Python file, the working folder comes first
    return value


def _with_paths(value: Any, name: str, folder: Path) -> Any:
    """A Python file that is not in the working folder is looked for beside the recipe."""
    if isinstance(value, list):
        return [_with_paths(item, name, folder) for item in value]
    spec = PieceSpec.parse(value, name)
    if not spec.is_named:
        raise InputError(f"{name}: expected a name or file.py:name, not {value!r}")
    is_here = spec.beside(Path()) is not spec
    return str(spec if is_here else spec.beside(folder))
