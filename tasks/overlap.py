"""Finds evaluation tasks that are also training tasks, by id or by content."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..sandbox.suite import ProgramSuite
from .task import Task

_DOCUMENTATION = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.DOTALL)
_TOKEN = re.compile(r"\w+|[^\w\s]")
_SHINGLE = 4
_MIN_SHINGLES = 30  # shorter references resemble each other by chance
_NEAR = 0.8  # Jaccard similarity


@dataclass(frozen=True)
class Overlap:
    """A training task and an evaluation task, and what they have in common."""

    train_id: str
    eval_id: str
    shared: str


def find_overlaps(train: Sequence[Task], evaluation: Sequence[Task]) -> list[Overlap]:
    """Each pair with the same id, prompt or tests, or with nearly the same reference."""
    exact: dict[tuple[str, str], list[str]] = {}
    holders: dict[tuple[str, ...], list[str]] = {}
    sizes = {}
    for task in evaluation:
        for key in _keys(task):
            exact.setdefault(key, []).append(task.task_id)
        shingles = _shingles(task)
        sizes[task.task_id] = len(shingles)
        for shingle in shingles:
            holders.setdefault(shingle, []).append(task.task_id)
    if len(train) > 1 and len({task.row_digest or task.task_id for task in train}) == 1:
        return []  # one row over and over is a placeholder, and the environment makes the problems
    overlaps = []
    for task in train:
        shingles = _shingles(task)
        common = Counter(other for shingle in shingles for other in holders.get(shingle, ()))
        near = [
            other
            for other, count in common.items()
            if count >= _NEAR * (len(shingles) + sizes[other] - count)
        ]
        found = dict.fromkeys(sorted(near), "nearly the same reference")
        for key in reversed(_keys(task)):
            found |= dict.fromkeys(exact.get(key, ()), f"the same {key[0]}")
        overlaps += [Overlap(task.task_id, other, shared) for other, shared in found.items()]
    return overlaps


def _keys(task: Task) -> list[tuple[str, str]]:
    """What must match exactly. The tests are hashed, since they may not fit in memory."""
    if task.row_digest:
        return _keys_of_row(task)
    tests = hashlib.sha256()
    if isinstance(task.suite, ProgramSuite):
        for case in task.suite.cases:
            tests.update(f"{case.input}\0{case.output}\0".encode(errors="replace"))
    else:
        tests.update(" ".join(task.suite.code.split()).encode(errors="replace"))
    if project := task.suite.project:  # the same tests may reach many of its functions
        tests.update(f"{project.file}:{project.line}".encode())
    prompt = " ".join(task.prompt.lower().split())
    keys = [("id", task.task_id), ("prompt", prompt)]
    return [*keys, ("tests", tests.hexdigest())] if task.suite.names else keys


def _keys_of_row(task: Task) -> list[tuple[str, str]]:
    """A question counts by itself. Other rows may share a prompt, and differ in other columns."""
    if task.environment == "answer":
        return [("prompt", " ".join(task.prompt.lower().split()))]
    only_names_environment = not task.prompt and task.metadata.keys() <= {"prompt", "environment"}
    return [] if only_names_environment else [("row", task.row_digest)]


def _shingles(task: Task) -> set[tuple[str, ...]]:
    """Every run of a few tokens in the reference, comments and docstrings aside."""
    if task.row_digest:  # its reference is no code
        return set()
    tokens = _TOKEN.findall(_DOCUMENTATION.sub("", task.reference))
    shingles = {
        tuple(tokens[start : start + _SHINGLE]) for start in range(len(tokens) - _SHINGLE + 1)
    }
    return shingles if len(shingles) >= _MIN_SHINGLES else set()
