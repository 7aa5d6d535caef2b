"""The task environment: the interpreter that runs the tests, and the files that it needs to see."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError

GUEST = Path(__file__).resolve().parent / "guest"
_INSPECT = """
import json, os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
print(json.dumps({
    "version": sys.version_info[:3],
    "prefixes": [sys.prefix, sys.base_prefix],
    "path": [path for path in sys.path[1:] if os.path.exists(path)],
    "editable": {name: path for finder in finders for name, path in getattr(finder, "MAPPING", {}).items()},
    "stdlib": sorted(getattr(sys, "stdlib_module_names", ())),
}))
"""
_SYSTEM = """/usr /bin /sbin /lib /lib32 /lib64 /etc/alternatives /etc/fonts /etc/ld.so.cache /etc/localtime
    /etc/mime.types /etc/os-release /etc/protocols /etc/services /etc/ssl/certs /etc/ssl/openssl.cnf
    /var/cache/fontconfig /sys/devices/system/cpu"""


@dataclass(frozen=True)
class Environment:
    python: str
    version: str
    visible: tuple[str, ...]  # all that a run may read
    stdlib: frozenset[str]
    installed: frozenset[str]  # top-level names outside the standard library
    fingerprint: str  # changes with the interpreter, a package, an editable package's code, or the sandbox's code

    @classmethod
    def inspect(cls, python: str | os.PathLike[str]) -> "Environment":
        executable = _executable(os.fspath(python))
        try:
            answer = subprocess.run(
                [executable, "-s", "-c", _INSPECT],
                capture_output=True,
                timeout=120,
                env={},
                cwd="/",
            )
            facts = json.loads(answer.stdout.splitlines()[-1])
        except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
            raise InputError(f"{executable} does not run as a Python interpreter") from None
        version = ".".join(map(str, facts["version"]))
        if facts["version"] < [3, 10]:
            raise InputError(
                f"{executable} is Python {version}; the task environment needs 3.10 or later"
            )
        roots = [Path(prefix) for prefix in facts["prefixes"]]
        elsewhere = [
            Path(path) for path in facts["path"] if not any(map(Path(path).is_relative_to, roots))
        ]
        editable = [
            Path(path) for name, path in facts["editable"].items() if not name.startswith("murphy.")
        ]
        sources = [part for folder in elsewhere for part in _importable(folder)]
        sources += [path if path.exists() else path.with_suffix(".py") for path in editable]
        entries = sorted(
            name for path in facts["path"] if os.path.isdir(path) for name in os.listdir(path)
        )
        entries = [name for name in entries if name != "__pycache__"]
        code = sorted(
            file for path in sources for file in (path.rglob("*.py") if path.is_dir() else [path])
        )
        state = [
            version,
            entries,
            [(str(file), file.stat().st_mtime_ns) for file in code if file.exists()],
        ]
        state += [(root / "nltk_data").exists() for root in roots] + [
            file.read_text() for file in sorted(GUEST.parent.rglob("*.py"))
        ]
        needed = [
            *map(Path, _SYSTEM.split()),
            *(part for root in roots for part in _runtime(root)),
            *sources,
            GUEST,
        ]
        return cls(
            python=executable,
            version=version,
            visible=_outermost([*needed, *_links(Path(executable))]),
            stdlib=frozenset(facts["stdlib"]),
            installed=frozenset(name.partition(".")[0] for name in [*entries, *facts["editable"]])
            - {*facts["stdlib"]},
            fingerprint=hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16],
        )


def _executable(python: str) -> str:
    python = os.path.expanduser(python)
    found = shutil.which(os.path.join(python, "bin", "python") if os.path.isdir(python) else python)
    if found is None:
        raise InputError(f"no Python interpreter at {python}")
    return os.path.abspath(found)  # not resolved: a virtual environment is known by its link


def _runtime(prefix: Path) -> list[Path]:
    """A prefix may be a home or a project folder, so only the parts that make it a Python are shown."""
    return [
        prefix / name
        for name in ("bin", "lib", "lib64", "share", "ssl", "fonts", "nltk_data", "pyvenv.cfg")
    ]


def _importable(folder: Path) -> list[Path]:
    """An editable install may put a whole project on the path. Show its packages and modules, not its other files."""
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
        yield (path := Path(os.path.normpath(path.parent / path.readlink())))


def _outermost(paths: list[Path]) -> tuple[str, ...]:
    present = {form for path in paths if os.path.exists(path) for form in (path, path.resolve())}
    return tuple(sorted(str(path) for path in present if not present.intersection(path.parents)))
