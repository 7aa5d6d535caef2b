"""Puts the identity that a run of an earlier format stored into today's terms.

A run of format 1 stored one digest a task set. If a task is read in a corrected way today, that
digest cannot be made again, and the set is held to all else that the run recorded of it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...common.hashing import stable_hash
from ...evaluation.evaluate import all_shared
from ...evaluation.records import Manifest
from ...evaluation.runs import RunFolder
from ...tasks.task import Task, tests_digest_of
from ..engine.ranks import main_rank_logger

logger = main_rank_logger(__name__)


def is_format_1(manifest: Mapping[str, Any]) -> bool:
    """Whether this manifest was last written in format 1, which knew of no judges."""
    return "identity" in manifest and "judge" not in manifest["identity"]


def stored_judgings(manifest: Mapping[str, Any], tasks: Sequence[Task]) -> Mapping[str, Any]:
    """How the run has judged these evaluation tasks so far."""
    return all_shared(tasks) if is_format_1(manifest) else manifest.get("judgings") or {}


def has_same_tasks(
    run: RunFolder,
    manifest: Mapping[str, Any],
    option: str,
    tasks: Sequence[Task],
    digest_today: Callable[[Sequence[Task]], str],
) -> bool:
    """Whether an earlier kind of digest stands for these `train_tasks` or `eval_tasks`."""
    if not is_format_1(manifest):  # format 2 read a prompt of messages without its assistant turns
        if not any(task.earlier_replies for task in tasks):
            return False
        flat = [replace(task, earlier_messages=()) for task in tasks]
        return manifest["identity"].get(option) == digest_today(flat)
    stored, count = manifest["identity"][option], f"{len(tasks)} tasks, "
    digest = stable_hash(tests_digest_of(tasks), sorted(task.prompt for task in tasks))
    if stored == f"{count}{digest:x}":
        return True
    corrected = sum(task.corrected for task in tasks)
    if not (corrected and stored.startswith(count)):
        return False
    by_id = {task.former_id or task.task_id: task for task in tasks}
    if option == "train_tasks":
        is_same = manifest["checks"].keys() <= by_id.keys() and _trees_agree(run, by_id)
    else:
        evaluated = (Manifest.load(folder).task_ids for folder in run.evaluations())
        is_same = all(set(task_ids) == by_id.keys() for task_ids in evaluated)
    if is_same:
        logger.warning("%d tasks are read in a corrected way since this run began", corrected)
    return is_same


def _trees_agree(run: RunFolder, by_id: Mapping[str, Task]) -> bool:
    """Whether each tree's task is there, with the same prompt and as many tests."""
    for step in run.tree_steps():
        for _, tree in run.read_trees(step, tokens=False, on_problem=lambda _: None):
            task = by_id.get(tree.task_id)
            if task is None or tree.prompt != task.prompt:
                return False
            if not task.corrected and tree.nodes and tree.nodes[0].total != len(task.suite.names):
                return False
    return True
