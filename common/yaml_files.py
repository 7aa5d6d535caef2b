"""Reads YAML, with errors that name the file and the line.

A few lines of YAML can nest without end, or expand through aliases to billions of values. Both are
refused while the text is still being read, before anything is built from it.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError
from .files import read_text

MAX_YAML_CHARACTERS = 1 << 20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 25_000  # an alias counts as all that it stands for
MAX_EXPANDED_CHARACTERS = 16 * MAX_YAML_CHARACTERS  # likewise


class _Loader(yaml.SafeLoader):
    """The safe loader, which also refuses a repeated key and a document past the limits."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._deepest = self._values = self._characters = 0
        # What an alias of each finished node adds: its values, its characters and its levels.
        self._sizes: dict[yaml.Node | None, tuple[int, int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node | None:
        """Count each value as it is read, and each alias as a copy of its anchor."""
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._sizes:
                raise _refusal(f"the alias *{event.anchor} lies inside its own anchor", event)
            self._count(event, *self._sizes[node])
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, values=1, characters=len(getattr(event, "value", "")), levels=1)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            levels = self._deepest - self._depth
            self._sizes[node] = (self._values - values, self._characters - characters, levels)
        self._deepest = max(self._deepest, deepest)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a key that is written twice, of which YAML would silently keep the last."""
        node = super().compose_mapping_node(anchor)
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise _refusal(f"{twice[0]} is given twice", node)
        return node

    def _count(self, event: yaml.Event, values: int, characters: int, levels: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, self._depth + levels)
        if self._deepest > MAX_YAML_DEPTH:
            raise _refusal(f"it is nested more than {MAX_YAML_DEPTH} deep", event)
        if self._values > MAX_YAML_VALUES:
            raise _refusal(f"with its aliases it has more than {MAX_YAML_VALUES:,} values", event)
        if self._characters > MAX_EXPANDED_CHARACTERS:
            raise _refusal(
                f"with its aliases it has more than {MAX_EXPANDED_CHARACTERS:,} characters", event
            )


def _refusal(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def parse_yaml(text: str, where: object) -> Any:
    """The value of one YAML document. `where` names its source in an `InputError`."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"{where}: YAML may have at most {MAX_YAML_CHARACTERS:,} characters")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{where}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML lets Python's own errors out for such values as 2024-13-45 and `!!bool maybe`.
        raise InputError(f"{where}: not valid YAML: {' '.join(str(error).split())}") from None


def load_yaml(path: Path) -> Any:
    """The value of a YAML file, whatever its type; None if the file is empty."""
    return parse_yaml(read_text(path), path)


def read_yaml(path: Path) -> dict[str, Any]:
    """The options in a YAML file."""
    content = load_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines of the form `option: value`")
    return content
