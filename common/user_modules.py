"""Reads the source of a user's own modules, and of those that they import, without running any."""

import ast
import functools
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType

from .python_source import parse_module

LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages())
_OWN_PACKAGE = __name__.partition(".")[0]
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def sources_of(modules: Iterable[ModuleType | str]) -> list[str]:
    """The source of each, less comments, docstrings and layout. Libraries are left out."""
    sources: dict[str, str] = {}  # by file
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        spec = _find(module) if isinstance(module, str) else getattr(module, "__spec__", None)
        if spec and _is_users(spec) and (file := str(spec.origin)) not in sources:
            sources[file], imports = _read(Path(file).read_bytes(), spec.parent)
            waiting += imports
    return sorted(sources.values())


def imported_names(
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
def _read(content: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    """A module's plain source, and the modules that it may import."""
    try:
        tree = parse_module(decode_source(content))
    except SyntaxError:  # it is reported when it is imported, if it ever is
        return repr(content), ()
    imports: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            for alias in node.names:
                imports += imported_names(alias.name, (), 0, package)
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
            imports += imported_names(node.module, names, node.level, package)
    return ast.unparse(tree), tuple(imports)
