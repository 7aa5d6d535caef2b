"""Reads a project's folder: which files count, which are tests, and where its packages are."""

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..common.errors import InputError
from ..sandbox.project import Project, pack
from ..tasks.imported import MANIFEST, MAX_BYTES, ROWS, About
from ..tasks.task import imports_of
from .settings import generated_files, pytest_options, read_about, test_patterns

MAX_FILES = 20_000
_NEVER_FOLDERS = ("__pycache__", "__MACOSX", "node_modules", "site-packages", "*.dist-info", ".*")
_BUILD_FOLDERS = ("build", "_build", "dist", "htmlcov", "wheelhouse")  # unless they are packages
_NEVER_FILES = ("*.py[co]", "*.orig", "*.rej", "*.bak", "*.sw[op]", "*~", "._*", ".coverage*")
_TEST_FOLDERS = {"test", "tests", "unittests", "unit_tests"}
_ASIDE_FOLDERS = {"doc", "docs", "example", "examples", "benchmark", "benchmarks"}


@dataclass(frozen=True)
class Layout:
    """A project's files, by their paths in it, and what they are for."""

    folder: Path
    about: About
    files: dict[str, bytes]
    roots: tuple[str, ...]  # the folders from which its packages are imported

    @classmethod
    def read(cls, folder: Path) -> "Layout":
        """Read all but version control, environments, build products, bytecode and backups."""
        if not folder.is_dir():
            what = "is a file; unpack it, and give its folder" if folder.exists() else "is missing"
            raise InputError(f"{folder}: the project {what}")
        folder = folder.resolve()
        files = {str(path.relative_to(folder)): path.read_bytes() for path in _listed(folder)}
        about = read_about(files, folder.name)
        if "__init__.py" in files and not {"pyproject.toml", "setup.py", "setup.cfg"} & {*files}:
            files = {f"{folder.name}/{path}": content for path, content in files.items()}
        roots = _roots(files)
        return cls(folder, about, files | generated_files(files, about, roots[0]), roots)

    @cached_property
    def test_files(self) -> tuple[str, ...]:
        """The files of tests, of their helpers, and conftest.py."""
        sources = (path for path in self.files if path.endswith(".py"))
        return tuple(filter(self._is_test_file, sources))

    @cached_property
    def holding_tests(self) -> frozenset[str]:
        """The files whose names say that they hold tests."""
        patterns = test_patterns(self.files)
        paths = (PurePosixPath(path) for path in self.files if path.endswith(".py"))
        return frozenset(str(path) for path in paths if any(map(path.match, patterns)))

    def module_of(self, path: str) -> str:
        """The name by which a Python file is imported."""
        return ".".join(self._from_root(path)).removesuffix(".py").removesuffix(".__init__")

    def package_of(self, path: str) -> str:
        """The path of the outermost package that a file is in, else the file's own."""
        depth = len(self._from_root(path))
        folders = reversed(PurePosixPath(path).parents[: depth - 1])
        return next((str(item) for item in folders if f"{item}/__init__.py" in self.files), path)

    def project(self) -> Project:
        """All of it, for the traced run."""
        sources = (path for path in self.files if path.endswith(".py"))
        names = {self.module_of(self.package_of(path)) for path in sources}
        packages = (name for name in names if all(map(str.isidentifier, name.split("."))))
        return Project(
            files={path: pack(content) for path, content in self.files.items()},
            roots=self.roots,
            packages=tuple(sorted(name for name in packages if not name.startswith("__"))),
            test_files=self.test_files,
            options=pytest_options(self.files),
            tests={path: path for path in sorted(self.holding_tests)},
            originals=(str(self.folder),),
        )

    def needed(self, opened: Collection[str]) -> list[str]:
        """The files that the tests opened, and all others of those packages and test folders."""
        sources = [path for path in opened if path.endswith(".py")]
        folders = {*map(self.package_of, sources), *map(_test_folder, sources)} - {""}
        return [
            path
            for path in self.files
            if path in opened
            or not folders.isdisjoint(map(str, PurePosixPath(path).parents))
            or PurePosixPath(path).parent.suffix in (".egg-info", ".dist-info")
        ]

    def _is_test_file(self, path: str) -> bool:
        is_conftest = os.path.basename(path) == "conftest.py"
        return is_conftest or path in self.holding_tests or bool(_test_folder(path))

    def _from_root(self, path: str) -> tuple[str, ...]:
        file = PurePosixPath(path)
        inside = (file.relative_to(root).parts for root in self.roots if file.is_relative_to(root))
        return min(inside, key=len)


def _listed(folder: Path) -> list[Path]:
    """The files that count. Their sizes are checked before any is read."""
    paths: list[Path] = []
    size = 0
    for path in _walk(folder, folder):
        paths.append(path)
        size += path.stat().st_size
        if len(paths) > MAX_FILES or size > MAX_BYTES:
            largest = max(paths, key=lambda path: path.stat().st_size).relative_to(folder)
            raise InputError(
                f"{folder}: the project exceeds the limit of {MAX_FILES:,} files or "
                f"{MAX_BYTES >> 20} MiB (its largest file so far is {largest}); "
                "import a copy without what the tests do not need"
            )
    return paths


def _walk(folder: Path, top: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, unless they lead out of the project or in a circle."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(top) or real in above:
            continue
        if path.is_dir() and _counts(path):
            yield from _walk(path, top, above)
        elif path.is_file() and not any(fnmatch(path.name, name) for name in _NEVER_FILES):
            yield path


def _counts(folder: Path) -> bool:
    if any(fnmatch(folder.name, pattern) for pattern in _NEVER_FOLDERS):
        return False
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    is_imported = (folder / MANIFEST).exists() and (folder / ROWS).exists()
    is_built = folder.name in _BUILD_FOLDERS and not (folder / "__init__.py").exists()
    return not (is_environment or is_imported or is_built)


def _roots(files: dict[str, bytes]) -> tuple[str, ...]:
    """`src`, the project's folder, and any other that holds a package which the tests import."""
    sources = sorted((path for path in files if path.endswith(".py")), key=lambda p: p.count("/"))
    has_src = "src/__init__.py" not in files and any(path.startswith("src/") for path in sources)
    roots = ["src", "."] if has_src else ["."]
    tests = (files[path].decode(errors="replace") for path in sources if "test" in path)
    imported = {name.partition(".")[0] for text in tests for name in imports_of(text)}
    places: dict[str, str] = {}  # of each name that could be imported, the nearest the top
    for path in map(PurePosixPath, sources):
        item = path.parent if path.name == "__init__.py" else path.with_suffix("")
        is_aside = (_TEST_FOLDERS | _ASIDE_FOLDERS).intersection(item.parts)
        # A folder that the tests import is a package, with or without `__init__.py`.
        is_in_package = str(item.parent / "__init__.py") in files or item.parent.name in imported
        if not (is_aside or is_in_package):
            places.setdefault(item.name, str(item.parent))
    found = (places[name] for name in sorted(imported & {*places} - sys.stdlib_module_names))
    return tuple(dict.fromkeys([*roots, *found]))


def _test_folder(path: str) -> str:
    """The outermost folder of tests that a file is in; empty if there is none."""
    for folder in reversed(PurePosixPath(path).parents):
        if folder.name in _TEST_FOLDERS or str(folder) == "testing":
            return str(folder)
    return ""
