"""Finds the strongest isolation level that works here, by running a probe under it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from ..common.errors import InputError, SandboxError
from .copies import copies_of
from .job import Job, Limits
from .runtime import Runtime
from .suite import GuestSuite
from .worker import Confinement, Level, Worker

ISOLATIONS = ("auto", *get_args(Level))
REMEDY = (
    "Install bubblewrap and allow user namespaces, or use Linux 5.13+ with Landlock. Failing both, "
    "run `murphy serve` on another machine and pass its URL (--reward_urls), or accept unconfined "
    "code with `--isolation none`."
)
_PROBE = """
import os, resource, sys
def test_it_runs(): pass
def test_the_libraries_are_readable():
    import colorsys
    for folder in filter(os.path.isdir, sys.path):
        os.listdir(folder)
def test_the_process_limit_binds():
    resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    try:
        if os.fork() == 0:
            os._exit(0)
    except BlockingIOError:
        return
    raise AssertionError("the limit on processes has no effect")
"""


def choose_isolation(
    runtime: Runtime,
    isolation: str,
    limits: Limits,
    hide: Sequence[str | os.PathLike[str]] = (),
) -> tuple[Confinement, str]:
    """Returns the confinement and its name for people. `auto` never falls back to `none`."""
    if isolation not in ISOLATIONS:
        raise InputError(f"isolation must be one of {', '.join(ISOLATIONS)}, not {isolation!r}")
    hidden = _to_cover(hide, runtime.visible)
    problems = []
    for level in get_args(Level):
        if isolation == level or (isolation == "auto" and level != "none"):
            confinement = Confinement(runtime, level, limits, hidden)
            try:
                return confinement, _probe(confinement)
            except SandboxError as error:
                problems.append(f"{level}: {error}")
    raise SandboxError(f"cannot isolate code here ({'; '.join(problems)}). {REMEDY}")


def without_originals(
    confinement: Confinement, packages: Sequence[str], originals: Sequence[str]
) -> Confinement:
    """The confinement for runs in a project, which must find no other copy of its code."""
    runtime = confinement.runtime
    secrets = [*confinement.hidden, *copies_of(packages, originals, runtime)]
    return replace(
        confinement,
        hidden=_to_cover(secrets, runtime.visible),
        withheld=tuple(name for name in packages if name in runtime.installed),
    )


def _to_cover(hide: Sequence[str | os.PathLike[str]], visible: Sequence[str]) -> tuple[str, ...]:
    """Each name under which a run could find these paths: a venv shows `lib` as `lib64` too."""
    secrets = [Path(path).resolve() for path in hide if os.path.exists(path)]
    roots = {Path(root): Path(root).resolve() for root in visible}
    names = {
        root / secret.relative_to(real)
        for root, real in roots.items()
        for secret in secrets
        if secret.is_relative_to(real)
    }
    return tuple(sorted(str(name) for name in names if not names.intersection(name.parents)))


def _probe(confinement: Confinement) -> str:
    """The level's name for people, if a small suite passes under it. Else SandboxError."""
    tests = ("test_it_runs",)
    if confinement.level != "none":
        tests += ("test_the_libraries_are_readable", "test_the_process_limit_binds")
    suite = GuestSuite("functions", _PROBE, selected=tests)
    worker = Worker(confinement, ())
    try:
        worker.start()
        report = worker.run(Job("", suite, timeout=60), lambda _: None)
    finally:
        worker.close()
    for failure in (report.failure, *report.tests.values()):
        if failure:
            raise SandboxError(failure.message.rpartition("\n")[2])
    return f"landlock (ABI {worker.landlock_abi})" if worker.landlock_abi else confinement.level
