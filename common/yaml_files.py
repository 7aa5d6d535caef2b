"""Reads YAML files of options, with errors that name the file and the line."""

from pathlib import Path
from typing import Any

import yaml

from .errors import InputError
from .files import read_text


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.MarkedYAMLError(
                problem=f"{twice[0]} is given twice", problem_mark=node.start_mark
            )
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _Loader)
    except yaml.MarkedYAMLError as error:
        raise InputError(
            f"{path}, line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines of the form `option: value`")
    return content
