"""Reads the source of a user's own modules, and of those that they import, without running any."""

import ast
import functools
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import CodeType, ModuleType

from .python_source import parse_module

LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages())
_OWN_PACKAGE = __name__.partition(".")[0]
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Source:
    """A module or a function."""

    text: str  # less comments, docstrings and layout
    imports: frozenset[str]  # the modules that it may import
    variables: frozenset[str]  # that it names, but for those that it declares global or nonlocal


@functools.lru_cache(maxsize=1024)
def source_of_function(code: CodeType, package: str | None) -> Source | None:
    """None for a lambda, which shares its line with other code, and where no source is kept."""
    try:
        text = inspect.getsource(code)
    except OSError:
        return None
    statement = f"if True:\n{text}" if text[0].isspace() else text  # a method is indented
    return None if code.co_name == "<lambda>" else _read(statement, package)


def sources_of(modules: Iterable[ModuleType | str]) -> list[str]:
    """The source of each, and of those that they import. Libraries are left out."""
    sources: dict[str, str] = {}  # by file
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        spec = _find(module) if isinstance(module, str) else getattr(module, "__spec__", None)
        if spec and _is_users(spec) and (file := str(spec.origin)) not in sources:
            source = _read(decode_source(Path(file).read_bytes()), spec.parent)
            sources[file] = source.text
            waiting += source.imports
    return sorted(sources.values())


def _imported_names(
    module: str | None, names: Iterable[str], level: int, package: str | None
) -> Iterator[str]:
    """What `from module import names` may load: the module, its packages, and modules in it."""
    parents = (package or "").split(".")
    parts = parents[: len(parents) - level + 1] if level else []
    parts += module.split(".") if module else []
    for length in range(1, len(parts) + 1):
        yield ".".join(parts[:length])
    for name in names:
        yield ".".join([*parts, name])


def is_ours(module_name: str | None) -> bool:
    """Whether the module belongs to murphy."""
    return str(module_name).partition(".")[0] == _OWN_PACKAGE


def _find(name: str) -> ModuleSpec | None:
    """`find_spec` would import the packages above a module."""
    if not name or name == "__main__":
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, _ = name.rpartition(".")
    if not package:
        return find_spec(name)
    parent = _find(package)
    folders = parent and parent.submodule_search_locations
    return PathFinder.find_spec(name, list(folders)) if folders else None


def _is_users(spec: ModuleSpec) -> bool:
    file = str(spec.origin)
    is_library = is_ours(spec.name) or file.startswith(LIBRARY_FOLDERS)
    return not is_library and file.endswith(".py") and Path(file).is_file()


@functools.lru_cache(maxsize=1024)
def _read(text: str, package: str | None) -> Source:
    try:
        tree = parse_module(text)
    except SyntaxError:  # it is reported when it is imported, if it ever is
        return Source(text, frozenset(), frozenset())
    imports: list[str] = []
    named, declared = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            for alias in node.names:
                imports += _imported_names(alias.name, (), 0, package)
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
            imports += _imported_names(node.module, names, node.level, package)
        elif isinstance(node, ast.Name):
            named.add(node.id)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
    return Source(ast.unparse(tree), frozenset(imports), frozenset(named - declared))
