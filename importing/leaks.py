"""Finds a function's body where it must not be: in another file, or in a training prompt."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ..common.hashing import stable_hash
from ..tasks.overlap import find_overlaps
from ..tasks.task import Task
from .functions import Function

_LONG_BODY = 80  # characters other than white space; shorter bodies are alike by chance


class CopyFinder:
    """Searches a project's files for copies of a body, however they are indented."""

    def __init__(self, files: Mapping[str, bytes], opened: Collection[str]) -> None:
        """`opened` are the files that the tests need."""
        self._texts = {
            path: _squeezed(data.decode(errors="ignore")) for path, data in files.items()
        }
        self._opened = opened

    def copies(self, function: Function) -> tuple[list[str], list[str]]:
        """The files with a copy that its task can do without, and those that it needs."""
        body = _squeezed(function.body)
        holders = [
            path
            for path, text in self._texts.items()
            if text.count(body) > (path == function.module.path)
        ]
        spare = [path for path in holders if path not in self._opened]
        if len(body) < _LONG_BODY:
            return [path for path in spare if f"def{function.node.name}(" in self._texts[path]], []
        return spare, [path for path in holders if path in self._opened]


def held_out(tasks: Sequence[Task], functions: Mapping[str, Function], share: float) -> set[str]:
    """The ids of up to `share` of the tasks, picked by a hash, for the test split.

    A function stays in training if another task's prompt has its body, or another task is nearly
    the same function: one with that body or nearly so, or with that name, as a property's setter.
    """
    own = [functions[task.task_id] for task in tasks]
    namesakes = Counter((item.module.path, item.qualified_name) for item in own)
    twins = {item.eval_id for item in find_overlaps(tasks, tasks) if item.eval_id != item.train_id}
    texts = {task.task_id: _squeezed(f"{task.prompt}\0{task.reference}") for task in tasks}
    wanted = min(len(tasks) - 1, max(round(share * len(tasks)), share > 0))
    chosen: set[str] = set()
    for function in sorted(own, key=lambda item: stable_hash(item.name)):
        if len(chosen) == wanted:
            break
        body = _squeezed(function.body)
        is_shown = any(body in text for name, text in texts.items() if name != function.name)
        has_namesake = namesakes[function.module.path, function.qualified_name] > 1
        if not (is_shown or has_namesake or function.name in twins):
            chosen.add(function.name)
    return chosen


def _squeezed(text: str) -> str:
    return "".join(text.split())
