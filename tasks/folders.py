"""Tasks kept as folders: a prompt and a test file each, and perhaps a reference, settings and data files."""

import base64
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import yaml

from ..common.errors import InputError
from ..common.files import read_text
from ..common.records import make_record
from .formats import read_task
from .task import Task

_ROLES = {
    "prompt": ("prompt.md", "prompt.txt", "prompt"),
    "test": ("test*.py", "*_test.py"),
    "reference": ("solution.py", "reference.py"),
    "settings": ("task.yaml", "task.yml", "task.json"),
}
_SETTINGS = {"task_id", "entry_point", "module", "public_tests", "domains", "split"}
_MAX_DATA_BYTES = 16 << 20


def read_folder(root: Path) -> list[tuple[Task, str]]:
    """Each task with its split."""
    folders = (
        [root]
        if _find(root, "prompt")
        else [path for path in sorted(root.iterdir()) if path.is_dir() and _counts(path)]
    )
    if not folders:
        raise InputError(f"{root}: no tasks; each needs a folder with prompt.md and a test_*.py")
    return [_read_one(folder) for folder in folders]


def _counts(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX", "__pycache__"))


def _find(folder: Path, role: str) -> Path | None:
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and _counts(path)]
    found = [
        path
        for path in files
        if any(fnmatch(path.name.lower(), pattern) for pattern in _ROLES[role])
    ]
    if len(found) > 1:
        raise InputError(
            f"{folder}: more than one {role} file ({', '.join(path.name for path in found)}); keep one"
        )
    return found[0] if found else None


def _read_one(folder: Path) -> tuple[Task, str]:
    paths = {role: path for role in _ROLES if (path := _find(folder, role))}
    for role in ("prompt", "test"):
        if role not in paths:
            raise InputError(f"{folder}: no {role} file ({' or '.join(_ROLES[role][:2])})")
    settings = _read_settings(paths["settings"]) if "settings" in paths else {}
    texts = {role: read_text(path) for role, path in paths.items() if role != "settings"}
    task = read_task(
        make_record({"task_id": folder.resolve().name, **settings, **texts}, str(paths["test"]))
    )
    extras = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path not in paths.values()
        and all(_counts(Path(part)) for part in path.relative_to(folder).parts)
    ]
    if sum(path.stat().st_size for path in extras) > _MAX_DATA_BYTES:
        raise InputError(
            f"{folder}: its data files exceed the limit of {_MAX_DATA_BYTES >> 20} MiB"
        )
    files = {
        str(path.relative_to(folder)): base64.b64encode(path.read_bytes()).decode()
        for path in extras
    }
    runner = "pytest" if "conftest.py" in files and task.suite.module else task.suite.runner
    return replace(task, suite=replace(task.suite, files=files, runner=runner)), str(
        settings.get("split", "")
    )


def _read_settings(path: Path) -> dict[str, object]:
    try:
        settings = make_record(yaml.safe_load(read_text(path)) or {}, str(path)).fields
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if unknown := settings.keys() - _SETTINGS:
        raise InputError(
            f"{path}: unknown setting {min(unknown)!r}; the settings are {', '.join(sorted(_SETTINGS))}"
        )
    return settings
