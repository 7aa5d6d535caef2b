"""Finds where a run could read the original of a project's code, so that it can be hidden."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .runtime import Runtime

_SYSTEM_PREFIXES = ("/usr", "/usr/local")
_VENDOR_FOLDERS = ("_vendor", "_vendored", "vendor", "vendored", "extern", "externals")
# Wheels of pip and setuptools, which hold a few dozen other packages.
_BUNDLES = ("ensurepip/_bundled", "virtualenv/seed/wheels", "/usr/share/python-wheels")


def copies_of(packages: Sequence[str], originals: Sequence[str], runtime: Runtime) -> list[Path]:
    """The installed and vendored copies of these packages, and the folders in `originals`.

    The standard library stays, also where a project has a module of the same name.
    """
    names = (name for name in packages if name not in runtime.stdlib)
    places = [name.replace(".", "/") for name in names]
    folders = [Path(folder) for folder in originals]
    for site in map(Path, runtime.path):  # an editable install shows the project's own folder
        is_projects = any(map(site.resolve().is_relative_to, originals))
        if is_projects and not any(map(site.is_relative_to, runtime.essential)):
            has_package = any(form.exists() for place in places for form in _forms(site / place))
            folders += site.iterdir() if has_package else ()
    found = [path for folder in folders for path in _around_runtime(folder, runtime)]
    for site in _sites(runtime):
        if site.is_dir():
            found += [site / bundle for bundle in _BUNDLES]
            found += [path for place in places for path in _forms(site / place)]
        elif zipfile.is_zipfile(site) and _holds(site, places):
            found.append(site)
    for name, location in runtime.editable:
        if any(f"{package}.".startswith(f"{name}.") for package in packages):
            found += _forms(Path(location))
    return [path for path in found if os.path.exists(path)]


def _sites(runtime: Runtime) -> set[Path]:
    """The import path, and the package folders of the other Pythons that a run can see."""
    sites = set(map(Path, runtime.path))
    for prefix in (*runtime.prefixes, *_SYSTEM_PREFIXES):
        sites.update(Path(prefix).glob("lib*/python*/*-packages"))
        sites.update(Path(prefix).glob("lib*/python*/ensurepip/.."))
    libraries = [path for site in sites if site.is_dir() for path in site.iterdir()]
    vendors = (os.path.join(library, name) for library in libraries for name in _VENDOR_FOLDERS)
    return sites | set(map(Path, filter(os.path.isdir, vendors)))


def _forms(place: Path) -> Iterator[Path]:
    """A package's folder, or a module's source and bytecode."""
    yield from (place.with_name(place.name + suffix) for suffix in ("", ".py", ".pyc"))
    yield from (place.parent / "__pycache__").glob(f"{place.name}.*")


def _holds(archive: Path, places: Sequence[str]) -> bool:
    starts = tuple(place + mark for place in places for mark in "/.")
    with zipfile.ZipFile(archive) as opened:
        return any(name.startswith(starts) for name in opened.namelist())


def _around_runtime(folder: Path, runtime: Runtime) -> Iterator[Path]:
    """The folder, or if the runtime lies in it, all else that it holds."""
    inside = [path for path in map(Path, runtime.essential) if path.is_relative_to(folder)]
    if not inside:
        yield folder
    elif folder not in inside:
        for path in folder.iterdir():
            yield from _around_runtime(path, runtime)
