"""Changes an experiment's keys from the command line, such as `--seeds 1 --evaluation.limit 20`."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...common.options import listed, located
from ...common.yaml_files import parse_yaml
from ..config.catalog import options_of, refuse_unknown
from ..config.murphy_config import MurphyConfig
from ..config.recipes import COMMAND_LINE, resolve
from ..config.trl_options import TRL_OPTIONS

_PLAIN_KEYS = ("seeds", "launcher", "output_dir", "sample_each_seed", "published")
_NAMED_PARTS = ("backbones", "methods", "controls")  # each maps names to options
_SET_BY_THE_EXPERIMENT = {"seed": "--seeds", "output_dir": "--output_dir"}
_EXAMPLES = "--max_steps 4, --seeds 1 2, --evaluation.limit 20 or --methods.NAME.OPTION VALUE"


class Overrides:
    """The options after an experiment's name. The narrower of two keys wins."""

    def __init__(self, content: dict[str, Any], argv: Sequence[str]) -> None:
        """`content` has a valid experiment's keys."""
        self.content = content  # with the new values, but for training options
        self._training: dict[str, dict[str, Any]] = defaultdict(dict)  # by the key before them
        given = _by_key(argv)
        for key in sorted(given, key=lambda key: key in _NAMED_PARTS):  # a choice comes last
            with located(f"--{key}"):
                self._apply(key, given[key])

    def training(self, backbone: str, method: str = "") -> dict[str, Any]:
        """The options that go over this backbone's and this method's recipes."""
        given = self._training
        merged = given[""] | given[f"backbones.{backbone}"] | given[f"methods.{method}"]
        return resolve(merged, COMMAND_LINE)

    def _apply(self, key: str, words: list[str]) -> None:
        path, _, option = key.rpartition(".")
        part, _, name = path.partition(".")  # a name may hold dots, as qwen3-1.7b does
        part, option, value = part.replace("-", "_"), option.replace("-", "_"), _value(words)
        content = self.content
        if name and part in _NAMED_PARTS:
            _check_names(content, part, [name])
        if not path and option == "published" and Path(str(value)).is_file():
            content[option] = str(Path(value).absolute())
        elif not path and option in _PLAIN_KEYS:
            content[option] = " ".join(words) if option == "output_dir" else value
        elif not path and option in _NAMED_PARTS:
            _keep_only(content, option, [] if value is None else words)
        elif part in ("evaluation", "warm_start") and not name:
            content[part] = (content[part] or {}) | {option: value}
        elif part == "controls" and name:
            content[part][name][option] = value
        elif path in ("", "train") or (name and part in _NAMED_PARTS):
            _check_training_option(option)
            self._training[path if name else ""][option] = value
        else:
            raise InputError(f"no such key; overrides look like {_EXAMPLES}")


def _by_key(argv: Sequence[str]) -> dict[str, list[str]]:
    """The words that follow each `--key`."""
    given: dict[str, list[str]] = {}
    words = None
    for word in argv:
        if word.startswith("--"):
            key, has_value, value = word[2:].partition("=")
            words = given[key] = [value] if has_value else []
        elif words is None:
            raise InputError(f"unexpected argument {word!r}; overrides look like {_EXAMPLES}")
        else:
            words.append(word)
    return given


def _value(words: list[str]) -> Any:
    """A flag alone means true, and several words are a list."""
    values = [_scalar(word) for word in words] or [True]
    return values if len(values) > 1 else values[0]


def _scalar(word: str) -> Any:
    """Lists, mappings, null and switches are read as YAML, and so is a number that reads back.

    All else stays the text that it is, such as a prefix, or a revision that looks like a number.
    """
    if word.lower() in ("null", "true", "false") or word.startswith(("[", "{")):
        return parse_yaml(word.lower() if word.isalpha() else word, "its value")
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            if str(kind(word)) == word:
                return kind(word)
    return word


def _keep_only(content: dict[str, Any], part: str, names: list[str]) -> None:
    """Choose among the backbones, methods or controls. A method that goes takes its controls."""
    _check_names(content, part, names)
    dropped = content[part].keys() - set(names)
    content[part] = {name: content[part][name] for name in names}
    for control in content["controls"].values() if part == "methods" else ():
        if named := listed(control.get("methods")):
            control["methods"] = [name for name in named if name not in dropped]


def _check_names(content: dict[str, Any], part: str, names: list[str]) -> None:
    if unknown := [name for name in names if name not in content[part]]:
        raise InputError(f"{unknown[0]} is not among the {part}: {', '.join(content[part])}")


def _check_training_option(option: str) -> None:
    if option in _SET_BY_THE_EXPERIMENT:
        raise InputError(f"each job has its own; use {_SET_BY_THE_EXPERIMENT[option]}")
    refuse_unknown(
        option, [*options_of(MurphyConfig), *TRL_OPTIONS], f"overrides look like {_EXAMPLES}"
    )
