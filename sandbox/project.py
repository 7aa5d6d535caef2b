"""A private copy of a Python project, in which an answer takes the place of one function."""

import ast
import base64
import hashlib
import io
import json
import re
import textwrap
import tokenize
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import decode_source

from ..common.errors import InputError
from . import syntax

_MENTIONED_TEST = re.compile(r"(?<!def )\btest\w*")


def pack(content: bytes) -> str:
    """A file as a project holds it: compressed, in base64."""
    return base64.b64encode(zlib.compress(content)).decode()


def unpack(packed: str) -> bytes:
    """The file that `pack` was given."""
    return zlib.decompress(base64.b64decode(packed))


def pack_source(text: str) -> str:
    """Pack Python source, in the encoding that it declares."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return pack(text.encode(encoding))


def unpack_source(packed: str) -> str:
    """Python source as the interpreter reads it, with `\\n` for each line end."""
    return decode_source(unpack(packed))


@dataclass(frozen=True)
class Project:
    """All that a run needs of a project. The body that the answer replaces is not in it."""

    files: dict[str, str] = field(repr=False)  # by path, packed
    roots: tuple[str, ...]  # the folders from which its packages are imported
    packages: tuple[str, ...]  # dotted names, under which no run may find an installed copy
    test_files: tuple[str, ...]  # with their helpers and conftest.py
    options: tuple[str, ...] = ()  # for pytest
    libraries: tuple[str, ...] = ()  # the installed ones that it imports
    tests: dict[str, str] = field(default_factory=dict)  # the file of each test that is to run
    left_out: tuple[str, ...] = ()  # pytest's ids of those tests' parameters that are not to run
    file: str = ""  # where the function is
    module: str = ""  # the name by which that file is imported
    line: int = 0  # the function's first, which may be a decorator's
    # Folders on the host that hold the original. They may move, so the digest leaves them out.
    originals: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for name in self.packages:
            if not all(map(str.isidentifier, name.split("."))):
                raise InputError(f"the package name {name!r} is not a Python name")

    @cached_property
    def digest(self) -> str:
        """Of all that decides a verdict."""
        digest = hashlib.sha256(json.dumps(self.for_run() | {"files": [*self.files]}).encode())
        for packed in self.files.values():  # each ends itself, being a zlib stream
            digest.update(packed.encode())
        return digest.hexdigest()

    def for_run(self) -> dict[str, object]:
        """The fields that a run is told."""
        names = (name for name in self.__dataclass_fields__ if name != "originals")
        return {name: getattr(self, name) for name in names}

    def only(self, names: Collection[str], cutter: "TestCutter | None" = None) -> "Project":
        """The same project with every other test cut out of its files.

        To cut one project in many ways, make its `cutter` once.
        """
        tests = {name: file for name, file in self.tests.items() if name in names}
        cut_files = (cutter or TestCutter(self)).keeping(tests)
        return replace(self, files=self.files | cut_files, tests=tests)

    def test_sources(self) -> dict[str, str]:
        """The text of each file that holds a test to run, other than a doctest."""
        paths = (path for path in dict.fromkeys(self.tests.values()) if path in self.test_files)
        return {path: unpack_source(self.files[path]) for path in paths}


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

    def keeping(self, tests: Mapping[str, str]) -> dict[str, str]:
        """Each test file, packed, without any but these tests. `tests` gives the file of each."""
        wanted = {(path, name_in_file(test, path)) for test, path in tests.items()}
        written = {(path, item.name) for path, items in self._definitions.items() for item in items}
        # These are inherited, or made from a function whose name they begin with, as ddt's are.
        derived = (name.rpartition(".")[2].split("_") for _, name in wanted - written)
        stems = {"_".join(words[: end + 1]) for words in derived for end in range(len(words))}
        files = {}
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
        return files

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
        elif isinstance(node, syntax.Function) and syntax.is_test(node):
            start = syntax.first_line(node) - 1
            floor = (owner.body[index - 1].end_lineno or 0) if index else start
            while start > floor and lines[start - 1].strip()[:1] in ("", "#"):
                start -= 1
            opens_class = bool(prefix) and not index
            filler = lines[node.lineno - 1][: node.col_offset] + "pass" if opens_class else ""
            yield _Definition(prefix + node.name, range(start, node.end_lineno or start), filler)
