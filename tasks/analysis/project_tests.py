"""Finds the tests in a project's files, and cuts out those that an answer must not read."""

import ast
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ...sandbox.project import Project, pack_source, unpack_source
from . import syntax

_MENTIONED_TEST = re.compile(r"(?<!def )\btest\w*")


def sources_of_tests(project: Project) -> dict[str, str]:
    """The text of each file that holds a test to run, other than a doctest."""
    paths = (path for path in dict.fromkeys(project.tests.values()) if path in project.test_files)
    return {path: unpack_source(project.files[path]) for path in paths}


def name_in_file(test: str, path: str) -> str:
    """`Case.test_x` for the test `tests.test_a.Case.test_x` of the file `tests/test_a.py`."""
    return test.removeprefix(path.removesuffix(".py").replace("/", ".") + ".")


@dataclass(frozen=True)
class _Definition:
    """Where a test function is written."""

    name: str  # after those of its classes
    lines: range  # from 0, with the comments and blank lines above it
    filler: str  # what must stand in its place, so that its class keeps a body

    @property
    def own_name(self) -> str:
        return self.name.rpartition(".")[2]


class TestCutter:
    """Cuts test functions out of a project's files, so that an answer cannot read them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._lines: dict[str, list[str]] = {}
        self._definitions: dict[str, list[_Definition]] = {}
        self._without_tests: dict[str, str] = {}
        self._mentioned: set[str] = set()  # other code may call these, so they stay
        for path in project.test_files:
            try:
                text = unpack_source(project.files[path])
                tree = syntax.parse(text)
            except (SyntaxError, ValueError):  # data, or syntax that only the task's Python knows
                continue
            self._lines[path] = lines = text.split("\n")
            self._definitions[path] = list(_definitions(tree, lines))
            self._mentioned.update(_MENTIONED_TEST.findall(text))

    def keeping(self, tests: Mapping[str, str]) -> Project:
        """The project without any but these tests. `tests` gives the file of each."""
        wanted = {(path, name_in_file(test, path)) for test, path in tests.items()}
        written = {(path, item.name) for path, items in self._definitions.items() for item in items}
        # These are inherited, or made from a function whose name they begin with, as ddt's are.
        derived = (name.rpartition(".")[2].split("_") for _, name in wanted - written)
        stems = {"_".join(words[: end + 1]) for words in derived for end in range(len(words))}
        files = dict(self._project.files)
        for path, definitions in self._definitions.items():
            unwanted = [
                item
                for item in definitions
                if (path, item.name) not in wanted and item.own_name not in stems
            ]
            if len(unwanted) < len(definitions):
                files[path] = self._without(path, unwanted)
            else:  # as in most files of most tasks, which then share one string
                packed = self._without_tests.get(path) or self._without(path, unwanted)
                files[path] = self._without_tests[path] = packed
        return replace(self._project, files=files, tests=dict(tests))

    def source_of(self, test: str, path: str) -> str:
        """The code of a test in that file, or of the one that it inherits. Else empty."""
        name = name_in_file(test, path)
        alike = [
            (file, item)
            for file, items in self._definitions.items()
            for item in items
            if item.own_name == name.rpartition(".")[2]
        ]
        alike.sort(key=lambda found: (found[1].name != name, found[0] != path))
        lines = (self._lines[file][number] for file, item in alike[:1] for number in item.lines)
        return textwrap.dedent("\n".join(lines)).strip()

    def _without(self, path: str, definitions: list[_Definition]) -> str:
        lines = list(self._lines[path])
        for item in reversed(definitions):
            if item.own_name not in self._mentioned:
                lines[item.lines.start : item.lines.stop] = filter(None, [item.filler])
        return pack_source("\n".join(lines))


def _definitions(
    owner: ast.Module | ast.ClassDef, lines: list[str], prefix: str = ""
) -> Iterator[_Definition]:
    for index, node in enumerate(owner.body):
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node, lines, f"{prefix}{node.name}.")
        elif syntax.is_test(node):
            start = syntax.first_line(node) - 1
            floor = (owner.body[index - 1].end_lineno or 0) if index else start
            while start > floor and lines[start - 1].strip()[:1] in ("", "#"):
                start -= 1
            opens_class = bool(prefix) and not index
            filler = lines[node.lineno - 1][: node.col_offset] + "pass" if opens_class else ""
            yield _Definition(prefix + node.name, range(start, node.end_lineno or start), filler)
