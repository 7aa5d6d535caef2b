"""Reads YAML recipes and the command line into a MurphyConfig."""

import argparse
import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, get_type_hints

from trl import TrlParser

from ...common.errors import InputError
from ...common.yaml_files import read_yaml
from .options import MurphyConfig, parse_widths
from .validation import converted

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
_SIMPLE = (
    bool,
    int,
    float,
    str,
    bool | None,
    int | None,
    float | None,
    str | None,
    list[str] | None,
)


def find_config(name: str, folder: Path = CONFIGS, beside: Path = Path()) -> Path:
    """A file, or one that ships in `folder`."""
    for path in (beside / name, folder / f"{name}.yaml", folder / name):
        if path.is_file():
            return path
    raise InputError(
        f"no config {name!r}: it is no file, "
        f"and not among {', '.join(sorted(path.stem for path in folder.glob('*.yaml')))}"
    )


def read_recipe(name: str, beside: Path = Path(), within: tuple[Path, ...] = ()) -> dict[str, Any]:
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
    kinds = get_type_hints(MurphyConfig)
    for name, value in recipe.items():
        try:
            if name != "extends":
                _refuse_unknown(str(name), kinds)
                options[name] = (
                    converted(name, kinds[name], value) if kinds[name] in _SIMPLE else value
                )
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    return options


class _Parser(TrlParser):
    def allow_bare_switches(self) -> None:
        """`--use_vllm` means true, also where the default is "decide for me"."""
        kinds = get_type_hints(MurphyConfig)
        for action in self._actions:
            if kinds.get(action.dest) == bool | None and action.nargs is None:
                action.nargs, action.const = "?", True

    def error(self, message: str) -> NoReturn:  # not under a page of usage
        raise InputError(message)


def parse_config(argv: Sequence[str]) -> MurphyConfig:
    """The command line overrides the recipes, and later recipes override earlier ones."""
    first = argparse.ArgumentParser(
        prog="murphy train",
        usage="%(prog)s [--config NAME|FILE] [--option VALUE]",
        add_help=False,
        allow_abbrev=False,
    )
    first.add_argument("--config", nargs="+", action="extend", default=[])
    first.add_argument("--num_generations", "--num-generations", nargs="+")
    known, rest = first.parse_known_args(argv)
    options = {
        name: value for recipe in known.config for name, value in read_recipe(recipe).items()
    }
    if known.num_generations:
        options["num_generations"] = parse_widths(known.num_generations)
    parser = _Parser([MurphyConfig], prog=first.prog, usage=first.usage, allow_abbrev=False)  # pyright: ignore[reportArgumentType]
    parser.allow_bare_switches()
    parser.set_defaults_with_config(**options)
    if "num_generations" in options:
        parser.set_defaults(num_generations=parse_widths(options["num_generations"]))
    values, unknown = parser.parse_known_args(rest)
    if unknown:
        _refuse_unknown(re.sub(r"^-+|=.*", "", unknown[0]).replace("-", "_"), vars(values))
        raise InputError(f"unexpected argument {unknown[0]!r}")
    if values.eval_tasks in ("", "none"):  # turns off a recipe's evaluation
        values.eval_tasks = values.eval_steps = None
    return MurphyConfig(**vars(values))


def _refuse_unknown(name: str, known: Collection[str]) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        raise InputError(
            f"unknown option {name}" + (f"; did you mean {close[0]}?" if close else "")
        )
