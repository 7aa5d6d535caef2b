"""What a project's configuration says: its name, its pytest options, and what a build would add."""

import argparse
import configparser
import email
import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from ..common.errors import InputError
from ..tasks.imported import About

Files = Mapping[str, bytes]

# The files that pytest reads its settings from, in its order, and their sections.
_PYTEST_SECTIONS = {
    "pytest.toml": [("pytest",)],
    ".pytest.toml": [("pytest",)],
    "pytest.ini": [("pytest",)],
    ".pytest.ini": [("pytest",)],
    "pyproject.toml": [("tool", "pytest", "ini_options"), ("tool", "pytest")],
    "tox.ini": [("pytest",)],
    "setup.cfg": [("tool:pytest",)],
}
# Of `addopts`, these say which tests there are and how they load. The rest are for reports.
_KEPT_FLAGS = ("--doctest-modules", "--doctest-ignore-import-errors")
_KEPT_OPTIONS = (
    *("-k", "-m", "-p", "-W", "--deselect", "--ignore", "--ignore-glob", "--import-mode"),
    *("--doctest-glob", "--asyncio-mode", "--ds"),
)
# pytest's own patterns, and what unittest's discovery finds besides.
_TEST_PATTERNS = (
    *("test_*.py", "*_test.py", "*_tests.py", "test.py", "tests.py"),
    *("test/test*.py", "tests/test*.py"),
)
_LAST_RESORT_PATTERNS = ("test*.py", "test/*.py", "tests/*.py")
_VERSION_FILES = [
    ("tool", "setuptools_scm", "version_file"),
    ("tool", "setuptools_scm", "write_to"),
    ("tool", "hatch", "build", "hooks", "vcs", "version-file"),
]


def read_about(files: Files, default_name: str) -> About:
    """From the first of its metadata and configuration files that gives each."""
    pyproject = _settings(files, "pyproject.toml")
    in_setup = r"""\b(name|version|license) *= *["']([\w. +-]+)["']"""
    sources = [
        _at(pyproject, "project"),
        _at(pyproject, "tool", "poetry"),
        email.message_from_string(_text(files, "PKG-INFO")),
        _at(_settings(files, "setup.cfg"), "metadata"),
        dict(reversed(re.findall(in_setup, _text(files, "setup.py")))),
    ]

    def first(*keys: str) -> str:
        values = (source.get(key) for source in sources if source for key in keys)
        texts = (value.get("text") if isinstance(value, dict) else value for value in values)
        short = (text for text in texts if re.fullmatch(r"[\w. +()-]{1,80}", str(text or "")))
        return str(next(short, ""))

    return About(
        name=first("name") or default_name,
        version=first("version") or "0.0.0",
        license=first("license-expression", "license"),
    )


def pytest_options(files: Files) -> tuple[str, ...]:
    """The command line on which pytest runs the tests as the project has configured them."""
    path, settings = _pytest_settings(files)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in _KEPT_FLAGS:
        parser.add_argument(name, dest=name, action="store_true")
    for name in _KEPT_OPTIONS:
        parser.add_argument(name, dest=name, action="append", default=[])
    added = settings.get("addopts", [])
    try:
        words = shlex.split(added, comments=True) if isinstance(added, str) else map(str, added)
        given = vars(parser.parse_known_args([*words])[0])
    except (ValueError, TypeError, argparse.ArgumentError) as error:
        raise InputError(f"{path}: pytest's `addopts` cannot be read: {error}") from None
    options = ["-c", path, *(name for name in _KEPT_FLAGS if given[name])]
    options += [word for name in _KEPT_OPTIONS for value in given[name] for word in (name, value)]
    if "python_files" not in settings:
        options += ["-o", f"python_files={' '.join(test_patterns(files))}"]
    return tuple(options)


def test_patterns(files: Files) -> list[str]:
    """The names of the files that hold tests."""
    given = _pytest_settings(files)[1].get("python_files", [])
    listed = given.split() if isinstance(given, str) else given
    patterns = [*_TEST_PATTERNS, *(pattern for pattern in listed if pattern not in ("", "*.py"))]
    has_match = any(PurePosixPath(path).match(item) for path in files for item in patterns)
    return patterns if has_match else [*_LAST_RESORT_PATTERNS]


def generated_files(files: Files, about: About, root: str) -> dict[str, bytes]:
    """What an installation would add that the project lacks: a version file, and metadata."""
    pyproject = _settings(files, "pyproject.toml")
    numbers = tuple(map(int, re.findall(r"\d+", about.version)[:3]))
    version = (
        f"__version__ = version = {about.version!r}\n"
        f"__version_tuple__ = version_tuple = {numbers}\n"
        "__commit_id__ = commit_id = None\n"
    )
    named = (_at(pyproject, *keys) for keys in _VERSION_FILES)
    texts = {path: version for path in named if isinstance(path, str) and _lies_in(path, files)}
    if not any(path.endswith(".egg-info/PKG-INFO") for path in files):
        folder = PurePosixPath(root, re.sub(r"[-. ]+", "_", about.name) + ".dist-info")
        header = f"Metadata-Version: 2.1\nName: {about.name}\nVersion: {about.version}\n"
        texts[f"{folder}/METADATA"] = header
        texts[f"{folder}/entry_points.txt"] = _entry_points(_at(pyproject, "project") or {})
    return {path: text.encode() for path, text in texts.items() if path not in files}


def _entry_points(project: Mapping[str, Any]) -> str:
    groups = {"console_scripts": project.get("scripts", {}), **project.get("entry-points", {})}
    return "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in groups.items()
    )


def _lies_in(path: str, files: Files) -> bool:
    """Whether the path is in one of the project's folders."""
    folder = PurePosixPath(path).parent
    return any(PurePosixPath(other).parent == folder for other in files)


def _pytest_settings(files: Files) -> tuple[str, Mapping[str, Any]]:
    """The file that configures pytest, and its settings."""
    for folder in ("", "tests/", "test/"):
        for name, sections in _PYTEST_SECTIONS.items():
            for keys in sections:
                if isinstance(section := _at(_settings(files, folder + name), *keys), dict):
                    return folder + name, section
    return "/dev/null", {}


def _settings(files: Files, path: str) -> dict[str, Any]:
    """A TOML or INI file's tables; none if there is no such file."""
    try:
        if path.endswith(".toml"):
            return tomllib.loads(_text(files, path))
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(_text(files, path), path)
    except (tomllib.TOMLDecodeError, configparser.Error, RecursionError) as error:
        raise InputError(f"the project's {path} cannot be read: {error}") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _text(files: Files, path: str) -> str:
    return files.get(path, b"").decode("utf-8-sig", errors="replace")
