"""Tasks kept as folders: a prompt and a test file each, perhaps a reference, settings and data."""

import base64
import difflib
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import read_text
from ..common.records import make_record
from ..common.yaml_files import load_yaml
from .analysis.python_suite import PythonSuite
from .formats import plain, read_as
from .languages import check_language
from .suites import read_code
from .task import Task, imports_of

_ROLES = {
    "prompt": ("prompt.md", "prompt.txt", "prompt"),
    "test": ("test*.py", "*_test.py"),
    "reference": ("solution.py", "reference.py"),
    "settings": ("task.yaml", "task.yml", "task.json"),
}
_SETTINGS = ("domains", "entry_point", "metadata", "module", "public_tests", "split", "task_id")
_MAX_DATA_BYTES = 16 << 20


def read_folder(root: Path) -> list[Task]:
    """The tasks in `root`, which is the folder of one task, or holds such folders."""
    inside = [path for path in sorted(root.iterdir()) if path.is_dir() and _counts(path.name)]
    folders = [root] if _find(root, "prompt") else inside
    if not folders:
        raise InputError(f"{root}: no tasks; each needs a folder with prompt.md and a test_*.py")
    return [_read_one(folder) for folder in folders]


def _counts(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "__pycache__"))


def _has_role(path: Path, role: str) -> bool:
    return any(fnmatch(path.name.lower(), pattern) for pattern in _ROLES[role])


def _find(folder: Path, role: str) -> Path | None:
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and _counts(path.name)]
    found = [path for path in files if _has_role(path, role)]
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise InputError(f"{folder}: more than one {role} file ({names}); keep one")
    return found[0] if found else None


def _read_one(folder: Path) -> Task:
    paths = {role: path for role in _ROLES if (path := _find(folder, role))}
    settings = _read_settings(paths["settings"]) if "settings" in paths else {}
    check_language(settings, str(paths.get("settings")))
    for role in ("prompt", "test"):
        if role not in paths:
            raise InputError(f"{folder}: no {role} file ({' or '.join(_ROLES[role][:2])})")
    metadata = settings.pop("metadata", {})
    texts = {role: read_text(path) for role, path in paths.items() if role != "settings"}
    row = {"task_id": folder.resolve().name, **settings, **texts}
    task = read_as(plain.FORMAT, make_record(row, str(paths["test"])))
    files = _data_files(folder, set(paths.values()))
    for name in files:
        _refuse_other_tests(folder, Path(name), settings.get("module") or "solution")
    suite = replace(task.suite, files=files)
    if "conftest.py" in files and isinstance(suite, PythonSuite) and suite.module:
        suite = replace(suite, runner="pytest")
    return replace(task, suite=suite, metadata={**metadata, **task.metadata})


def _data_files(folder: Path, used: set[Path]) -> dict[str, str]:
    """The folder's other files, by relative path, in base64."""
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path not in used and all(map(_counts, path.relative_to(folder).parts))
    ]
    if sum(path.stat().st_size for path in paths) > _MAX_DATA_BYTES:
        raise InputError(
            f"{folder}: its data files exceed the limit of {_MAX_DATA_BYTES >> 20} MiB"
        )
    return {
        str(path.relative_to(folder)): base64.b64encode(path.read_bytes()).decode()
        for path in paths
    }


def _refuse_other_tests(folder: Path, file: Path, module: str) -> None:
    """Only one file's tests run. Under `data/`, another is data unless it imports the answer."""
    if not _has_role(file, "test"):
        return
    try:
        source = read_text(folder / file)
        read_code(source)
    except InputError:  # it holds no tests
        return
    if file.parts[0] != "data" or module in imports_of(source):
        raise InputError(
            f"{folder / file}: these tests would not run; move them into the task's own test file. "
            "If the file is data that does not import the answer, put it under data/"
        )


def _read_settings(path: Path) -> dict[str, Any]:
    """Other keys than the settings are metadata, unless one looks like a setting misspelled."""
    settings = make_record(load_yaml(path) or {}, str(path)).fields
    for name in settings.keys() - set(_SETTINGS):
        is_a_column = name in (*plain.COLUMNS, *_ROLES) and name != "description"
        if is_a_column or difflib.get_close_matches(name, _SETTINGS, cutoff=0.8):
            raise InputError(
                f"{path}: unknown setting {name!r}; the settings are {', '.join(_SETTINGS)}"
            )
    metadata = settings.pop("metadata", None) or {}
    if not isinstance(metadata, dict):
        raise InputError(f"{path}: `metadata` must be a mapping")
    if "description" in settings:  # in a row, this would be the prompt
        metadata["description"] = settings.pop("description")
    return {**settings, "metadata": metadata}
