"""Tells whether a run of format 1 began with the tasks that it is given now.

Such a run stored one digest a set. If a task is read in a corrected way today, that digest cannot
be made again, and the set is held to all else that the run recorded of it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ...common.hashing import stable_hash
from ...evaluation.records import MANIFEST, Manifest
from ...evaluation.runs import RunFolder
from ...tasks.task import Task, tests_digest_of
from ..engine.ranks import main_rank_logger

logger = main_rank_logger(__name__)


def has_same_tasks(
    run: RunFolder, manifest: Mapping[str, Any], option: str, tasks: Sequence[Task]
) -> bool:
    """`option` is `train_tasks` or `eval_tasks`."""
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
        is_same = _evaluations_agree(run, by_id)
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


def _evaluations_agree(run: RunFolder, by_id: Mapping[str, Task]) -> bool:
    folders = [run.evaluation(step) for step in run.evaluation_steps()]
    return all(
        set(Manifest.load(folder).task_ids) == by_id.keys()
        for folder in folders
        if (folder / MANIFEST).exists()
    )
