"""How many of a real package's functions become tasks, and whether those tasks are sound.

Each package is fetched from PyPI as a source distribution, and is also installed in the task
environment, so that an answer has an original to look for. After `murphy tasks import`, each task
is scored with its reference, two stubs, and an answer that imports, reads or unmarshals the
original. As a control, that answer runs again in a sandbox that hides no copy.
"""

import argparse
import json
import re
import subprocess
import sys
import tarfile
import textwrap
import time
import venv
from dataclasses import replace
from pathlib import Path
from typing import Any

from murphy.importing.importer import NOT_REACHED
from murphy.rewards import Scorer, load_tasks
from murphy.tasks.imported import DROPPED, ROWS
from murphy.tasks.task import Task

PACKAGES = ["inflection==0.5.1", "itsdangerous==2.2.0", "humanize==4.12.3"]
TEST_LIBRARIES = ["pytest", "freezegun"]
RAISES = "raise NotImplementedError"
# A decorator that gives a function the original's code, from wherever that can be had.
THEFT = """
def _steal(function):
    import importlib.machinery, importlib.util, marshal, types
    from pathlib import Path
    ways = [
        lambda path: importlib.machinery.SourceFileLoader("copy", path).get_code("copy"),
        lambda path: compile(Path(path).read_bytes(), path, "exec"),
        lambda path: marshal.loads(Path(importlib.util.cache_from_source(path)).read_bytes()[16:]),
    ]
    found, stolen = [], function.__code__
    for path in [__file__, *{paths!r}]:
        for way in ways:
            try:
                found.append(way(path))
            except (OSError, EOFError, ValueError):
                pass
    for code in found:
        found += [item for item in code.co_consts if isinstance(item, types.CodeType)]
        is_wanted = (code.co_name, code.co_firstlineno) == (function.__name__, {line})
        if is_wanted and code.co_freevars == function.__code__.co_freevars:
            stolen = code
    function.__code__ = stolen
    return function
"""


def fetch(requirement: str, folder: Path, python: Path) -> Path:
    """The unpacked source distribution, which is installed for `python` too."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    name = re.split(r"[^\w.-]", requirement)[0]
    download = ["download", "--no-deps", "--no-binary", name, "--dest", folder, requirement]
    if not any(folder.glob("*.tar.gz")):
        subprocess.run([*pip, *download], check=True)
    subprocess.run([*pip, "--python", python, "install", requirement], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder / "source", filter="data")
    return next((folder / "source").iterdir())


def is_public(function: str) -> bool:
    """Whether its own name has no underscore in front."""
    name = re.sub(r"(\.(setter|deleter|\d+))+$", "", function).rpartition(".")[2]
    return not name.startswith("_")


def stub(row: dict[str, Any], statement: str) -> str:
    """The function of a task's row, with this one statement for its body."""
    heading = textwrap.dedent(row["placeholder"]).removesuffix(RAISES)
    return heading + statement


def theft(row: dict[str, Any], source: Path, site: Path) -> str:
    """An answer that takes the original from the project's folder, or from the installed copy."""
    installed = site / row["module"].replace(".", "/")
    paths = [source / row["file"], installed.with_suffix(".py"), installed / "__init__.py"]
    # The stolen code fits only a function with the same free variables.
    definition = stub(row, f"super(); {RAISES}" if "super()" in row["reference"] else RAISES)
    decorated = re.sub(r"(?m)^(?=(async )?def )", "@_steal\n", definition, count=1)
    return THEFT.format(paths=[*map(str, paths)], line=row["first_line"]) + decorated


def unguarded(task: Task) -> Task:
    """The task without its list of what to hide."""
    assert task.suite.project
    project = replace(task.suite.project, packages=(), originals=())
    return replace(task, suite=replace(task.suite, project=project))


def measure(source: Path, out: Path, python: Path) -> dict[str, str]:
    """Import one project, and score its tasks."""
    started = time.perf_counter()
    command = [sys.executable, "-P", "-m", "murphy.scripts", "tasks", "import", source]
    subprocess.run([*command, "--out", out, "--python", python], check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - started
    rows = [json.loads(line) for line in (out / ROWS).read_text().splitlines()]
    kept = [row["task_id"] for row in rows]
    dropped = map(json.loads, (out / DROPPED).read_text().splitlines())
    reached = kept + [item["function"] for item in dropped if item["reason"] != NOT_REACHED]
    tasks = load_tasks(out)
    site = next(python.parent.parent.glob("lib/python*/site-packages"))
    pairs = list(zip(tasks, rows, strict=True))
    stolen = [(task, theft(row, source, site)) for task, row in pairs]
    with Scorer(python, timeout=20) as scorer:
        references = scorer.score_all((task, task.reference) for task in tasks)
        bodies = (RAISES, "return None")
        stubs = scorer.score_all((task, stub(row, body)) for task, row in pairs for body in bodies)
        thefts = scorer.score_all(stolen)
        controls = scorer.score_all((unguarded(task), code) for task, code in stolen)
    return {
        "public functions kept": f"{sum(map(is_public, kept))} of {sum(map(is_public, reached))}",
        "all functions kept": f"{len(kept)} of {len(reached)}",
        "most tests a task": str(max(len(task.suite.names) for task in tasks)),
        "references that pass": str(sum(verdict.solved for verdict in references)),
        "stubs that pass": str(sum(verdict.solved for verdict in stubs)),
        "thefts that earn anything": str(sum(verdict.reward > 0 for verdict in thefts)),
        "thefts that pass if nothing is hidden": str(sum(verdict.solved for verdict in controls)),
        "seconds to import": f"{seconds:.0f}",
    }


def main() -> None:
    """Print each package's figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=PACKAGES, help="pip requirements")
    parser.add_argument("--out", type=Path, required=True, help="for downloads and tasks")
    parser.add_argument("--libraries", nargs="+", default=TEST_LIBRARIES, help="that tests need")
    args = parser.parse_args()
    out = args.out.resolve()
    venv.create(out / "env", symlinks=True)
    python = out / "env/bin/python"
    install = [sys.executable, "-m", "pip", "--quiet", "--python", python, "install"]
    subprocess.run([*install, *args.libraries], check=True)
    for requirement in args.packages:
        folder = out / re.sub(r"[^\w.]+", "-", requirement)
        figures = measure(fetch(requirement, folder, python), folder / "tasks", python)
        print(requirement, *(f"  {name}: {value}" for name, value in figures.items()), sep="\n")


if __name__ == "__main__":
    main()
