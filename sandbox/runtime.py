"""The runtime: the interpreter that runs the tests, and the files that it must see."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.errors import InputError

GUEST = Path(__file__).resolve().parent / "guest"
_INSPECT = """
import json, os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
print(json.dumps({
    "version": sys.version_info[:3],
    "prefixes": [sys.prefix, sys.base_prefix],
    "path": [path for path in sys.path[1:] if os.path.exists(path)],
    "editable": {
        name: path for finder in finders for name, path in getattr(finder, "MAPPING", {}).items()
    },
    "stdlib": sorted(getattr(sys, "stdlib_module_names", ())),
}))
"""
_SYSTEM = """/usr /bin /sbin /lib /lib32 /lib64 /etc/alternatives /etc/fonts /etc/ld.so.cache
    /etc/localtime /etc/mime.types /etc/os-release /etc/protocols /etc/services /etc/ssl/certs
    /etc/ssl/openssl.cnf /var/cache/fontconfig /sys/devices/system/cpu"""
# A prefix may be a home or a project folder, so only the parts that make it a Python are shown.
_RUNTIME = ("bin", "lib", "lib64", "share", "ssl", "fonts", "nltk_data", "pyvenv.cfg")


@dataclass(frozen=True)
class Runtime:
    """An interpreter with its libraries, as the sandbox needs to know it."""

    python: str
    version: str
    visible: tuple[str, ...]  # all that a run may read
    stdlib: frozenset[str]
    installed: frozenset[str]  # top-level names outside the standard library
    # Changes with the interpreter, a package, an editable package's code, or the sandbox's code.
    fingerprint: str
    prefixes: tuple[str, ...] = ()
    essential: tuple[str, ...] = ()  # the visible paths without which no run starts
    path: tuple[str, ...] = ()  # where it imports from
    editable: tuple[tuple[str, str], ...] = ()  # names that it imports from elsewhere, and where

    @classmethod
    def inspect(cls, python: str | os.PathLike[str]) -> "Runtime":
        """Ask an interpreter about itself. `python` is its path, its name or its prefix."""
        executable = _executable(os.fspath(python))
        facts = _ask(executable)
        version = ".".join(map(str, facts["version"]))
        if facts["version"] < [3, 10]:
            raise InputError(f"{executable} is Python {version}; the runtime needs 3.10 or later")
        roots = [Path(prefix) for prefix in facts["prefixes"]]
        sources = _editable_sources(facts, roots)
        folders = [str(path) for path in facts["path"] if os.path.isdir(path)]
        entries = [name for path in folders for name in os.listdir(path) if name != "__pycache__"]
        parts = (root / name for root in roots for name in _RUNTIME)
        essential = [*parts, GUEST, *_links(Path(executable))]
        needed = [*map(Path, _SYSTEM.split()), *essential, *sources]
        top_level = {name.partition(".")[0] for name in [*entries, *facts["editable"]]}
        stdlib = frozenset(facts["stdlib"])
        return cls(
            python=executable,
            version=version,
            visible=_outermost(needed),
            stdlib=stdlib,
            installed=frozenset(top_level - stdlib),
            fingerprint=_fingerprint(version, entries, sources, roots),
            prefixes=tuple(facts["prefixes"]),
            essential=_outermost(essential),
            path=tuple(facts["path"]),
            editable=tuple(facts["editable"].items()),
        )


def _executable(python: str) -> str:
    python = os.path.expanduser(python)
    found = shutil.which(os.path.join(python, "bin", "python") if os.path.isdir(python) else python)
    if found is None:
        raise InputError(f"no Python interpreter at {python}")
    return os.path.abspath(found)  # not resolved: a virtual environment is known by its link


def _ask(executable: str) -> dict[str, Any]:
    command = [executable, "-s", "-c", _INSPECT]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=120, env={}, cwd="/")
        return json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        raise InputError(f"{executable} does not run as a Python interpreter") from None


def _editable_sources(facts: dict[str, Any], roots: list[Path]) -> list[Path]:
    """Packages and modules that the interpreter imports from outside its prefixes."""
    sources = []
    for folder in map(Path, facts["path"]):
        if not any(folder.is_relative_to(root) for root in roots):
            sources += _importable(folder)
    for name, location in facts["editable"].items():
        if not name.startswith("murphy."):
            path = Path(location)
            sources.append(path if path.exists() else path.with_suffix(".py"))
    return sources


def _fingerprint(version: str, entries: list[str], sources: list[Path], roots: list[Path]) -> str:
    """`entries` are the names on the import path, which hold the installed packages' versions."""
    editable_files = sorted(
        file for path in sources for file in (path.rglob("*.py") if path.is_dir() else [path])
    )
    state = [
        version,
        sorted(entries),
        [(str(file), file.stat().st_mtime_ns) for file in editable_files if file.exists()],
        [(root / "nltk_data").exists() for root in roots],
        # Both sides of the sandbox decide verdicts: the guest runs tests, and the host compares.
        [file.read_text(encoding="utf-8") for file in sorted(GUEST.parent.rglob("*.py"))],
    ]
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16]


def _importable(folder: Path) -> list[Path]:
    """An editable install may put a whole project on the path. Show only its Python code."""
    if not folder.is_dir() or folder.name in ("src", "site-packages", "dist-packages"):
        return [folder]
    return [
        item
        for item in folder.iterdir()
        if item.suffix == ".py" or os.path.exists(item / "__init__.py")
    ]


def _links(path: Path) -> Iterator[Path]:
    """Each name by which the interpreter is reached."""
    yield path
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _outermost(paths: list[Path]) -> tuple[str, ...]:
    """Those that exist and lie in no other, both as given and with their links resolved."""
    present = {form for path in paths if os.path.exists(path) for form in (path, path.resolve())}
    return tuple(sorted(str(path) for path in present if not present.intersection(path.parents)))
