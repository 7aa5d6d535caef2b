"""Refuses to score BigCodeBench in a Python that nobody chose, and that lacks its libraries."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

from ..common.errors import InputError
from ..tasks.task import Task
from .runtimes import built_python


def check_default_runtime(tasks: Sequence[Task], python: str | None, urls: Sequence[str]) -> None:
    """Every answer to such a task would fail, so a score would be far too low.

    `python` and `urls` are the runtime and the reward servers that the user named, if any.
    """
    if python or urls or os.environ.get("MURPHY_PYTHON") or built_python():
        return
    needs = [
        {name.partition(".")[0] for name in task.imports}
        for task in tasks
        if task.format_name == "BigCodeBench"
    ]
    absent = {name for name in set().union(*needs) if name.isidentifier() and not _has(name)}
    if absent:
        count = sum(bool(names & absent) for names in needs)
        raise InputError(
            f"{count} of the BigCodeBench tasks need libraries that this Python lacks, such as "
            f"{min(absent)}, so no answer could pass them. Run `murphy env build bigcodebench`, "
            "or name a runtime with --python"
        )


def _has(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ValueError:  # it is imported already, as `__main__` is
        return True
