"""Runs an evaluation into its folder, and continues one that was interrupted."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..common.console import listing, progress
from ..common.errors import InputError
from ..common.files import append_journal, exclusive, write_jsonl
from ..common.user_code import is_same_code
from ..rewards.checks import RUNTIME_REMEDY, check_tasks
from ..rewards.judging import Judging
from ..rewards.scorer import BaseScorer
from ..rollout.model import Model
from ..rollout.prompts import Templates
from ..rollout.retry_views import RetryView
from ..tasks.task import Task, tests_digest_of
from .difficulty import difficulty_of
from .loop import Refiner
from .records import EPISODES, MANIFEST, REPLACED, Episode, Manifest, read_episodes
from .rescoring import outdated_episodes
from .summary import SUMMARY, write_results

logger = logging.getLogger(__name__)

_MODEL_SETUP = ("sampler", "dtype", "model_files")


def evaluate(
    manifest: Manifest,
    tasks: Sequence[Task],
    folder: Path,
    open_model: Callable[[], AbstractContextManager[Model]],
    open_scorer: Callable[[], BaseScorer],
    templates: Templates,
    retry_view: RetryView | None = None,
) -> dict[str, Any]:
    """Returns the summary. The model is opened only if something is left to do."""
    manifest = replace(manifest, tests_digest=tests_digest_of(tasks))
    with exclusive(folder):
        manifest, episodes = _continue(folder, manifest, tasks)
        with open_scorer() as scorer:
            is_new_runtime = manifest.runtime != scorer.fingerprint
            if is_new_runtime or _jobs(manifest, tasks, episodes):
                manifest = _in_runtime(manifest, scorer, tasks)
            if episodes and is_new_runtime:
                episodes = _still_valid(folder, manifest, scorer, tasks, episodes)
            if jobs := _jobs(manifest, tasks, episodes):
                if episodes:
                    done = len(episodes)
                    logger.info("Continuing: %d episodes are done, %d remain", done, len(jobs))
                with open_model() as model:
                    manifest.save(folder)
                    settings, seed = manifest.protocol, manifest.seed
                    refiner = Refiner(model, scorer, settings, seed, templates, retry_view)
                    episodes += _run(refiner, jobs, folder)
        return write_results(folder, manifest, episodes)


def _jobs(
    manifest: Manifest, tasks: Sequence[Task], episodes: Sequence[Episode]
) -> list[tuple[Task, int]]:
    """The task and the repeat of each episode that is missing."""
    done = {(episode.task_id, episode.repeat) for episode in episodes}
    return [
        (task, repeat)
        for task in tasks
        for repeat in range(manifest.protocol.repeats)
        if (task.task_id, repeat) not in done
    ]


def _run(refiner: Refiner, jobs: list[tuple[Task, int]], folder: Path) -> list[Episode]:
    with progress("episodes", len(jobs)) as advance:

        def record(episode: Episode) -> None:
            append_journal(folder / EPISODES, asdict(episode))
            advance()

        return asyncio.run(refiner.run(jobs, record))


def _in_runtime(manifest: Manifest, scorer: BaseScorer, tasks: Sequence[Task]) -> Manifest:
    """The manifest with this scorer's runtime, and with what the tasks' references do there."""
    stored = manifest.judgings
    if manifest.runtime not in (None, scorer.fingerprint):
        # How to judge a task was decided by its reference, so not well where that failed.
        stored = {name: stored[name] for name in stored if name not in manifest.unusable}
    judgings = settle_judging(scorer, tasks, stored)
    unusable = unusable_tasks(scorer, tasks)
    return replace(manifest, judgings=judgings, unusable=unusable, runtime=scorer.fingerprint)


def _still_valid(
    folder: Path,
    manifest: Manifest,
    scorer: BaseScorer,
    tasks: Sequence[Task],
    episodes: list[Episode],
) -> list[Episode]:
    """The episodes whose verdicts hold in this runtime. The others move to a file of their own."""
    outdated = outdated_episodes(scorer, tasks, episodes, manifest.protocol.timeout)
    if not outdated:
        return episodes
    logger.warning(
        "In this runtime, %d of the %d stored episodes get other verdicts. They are redone, and "
        "the earlier ones are kept in %s.",
        *(len(outdated), len(episodes), folder / REPLACED),
    )
    for episode in outdated:
        append_journal(folder / REPLACED, asdict(episode))
    redone = set(map(id, outdated))
    valid = [episode for episode in episodes if id(episode) not in redone]
    (folder / SUMMARY).unlink(missing_ok=True)  # the evaluation is no longer finished
    write_jsonl(folder / EPISODES, map(asdict, valid))
    return valid


def settle_judging(
    scorer: BaseScorer, tasks: Sequence[Task], stored: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Judge each task as it is `stored`, else as the scorer decides. Returns the form to store."""
    for task in tasks:
        if task.task_id in stored:
            scorer.pin(task, Judging.from_json(stored[task.task_id]))
    pending = {task.task_id: scorer.judging(task) for task in tasks}
    return {task_id: asdict(future.result()) for task_id, future in pending.items()}


def all_shared(tasks: Sequence[Task]) -> dict[str, dict[str, Any]]:
    """How every task was judged before judges were stored. What was begun so goes on so."""
    return {task.task_id: asdict(Judging(why="it was begun that way")) for task in tasks}


def unusable_tasks(scorer: BaseScorer, tasks: Sequence[Task]) -> dict[str, str]:
    """Each with its reason, which is logged. They stay in the denominator, as officially."""
    with progress("checking evaluation tasks", len(tasks)) as advance:
        checks = check_tasks(scorer, tasks, repeats=1, on_done=advance)
    unusable = {name: check.explanation for name, check in checks.items() if check.problem}
    if unusable:
        count = f"{len(unusable)} of {len(tasks)}"
        heading = f"{count} evaluation tasks are unusable here, and still counted:"
        logger.warning(listing(heading, unusable))
    if any(check.problem == "missing_library" for check in checks.values()):
        logger.warning(RUNTIME_REMEDY)
    return unusable


def _continue(
    folder: Path, manifest: Manifest, tasks: Sequence[Task]
) -> tuple[Manifest, list[Episode]]:
    """The episodes that are done, and the manifest with what was settled when they were."""
    episodes = read_episodes(folder)
    if episodes and not (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds episodes but no {MANIFEST}; choose another --out")
    if episodes:
        stored = Manifest.load(folder)
        if stored.tests_digest is None:
            stored = _upgraded(stored, manifest, tasks)
        before, now = _identity(stored), _identity(manifest)
        # What an earlier version did not record is accepted, and recorded from now on.
        if stored.runtime is None:
            before |= {name: now[name] for name in _MODEL_SETUP}
        if is_same_code(before["retry_view"], now["retry_view"]):
            before["retry_view"] = now["retry_view"]
        changed = [
            f"{key} was {before[key]!r}, is {now[key]!r}" for key in now if before[key] != now[key]
        ]
        if changed:
            raise InputError(
                f"{folder} holds another evaluation ({'; '.join(changed)}); choose another --out"
            )
        manifest = replace(
            manifest, unusable=stored.unusable, judgings=stored.judgings, runtime=stored.runtime
        )
        new_ids = {task.former_id: task.task_id for task in tasks if task.former_id}
        levels = {task.task_id: difficulty_of(task) for task in tasks}
        for episode in episodes:
            episode.task_id = new_ids.get(episode.task_id, episode.task_id)
            episode.difficulty = levels.get(episode.task_id, "")
    write_jsonl(folder / EPISODES, map(asdict, episodes))  # drops a line that a kill cut short
    return manifest, episodes


def _upgraded(stored: Manifest, manifest: Manifest, tasks: Sequence[Task]) -> Manifest:
    """A manifest without `tests_digest` in today's terms. It knew tasks by their tests alone."""
    same_tasks = stored.task_digest in (manifest.tests_digest, manifest.task_digest)
    same_ids = set(stored.task_ids) == {task.former_id or task.task_id for task in tasks}
    # A corrected task has another digest. Its stored answers are scored again.
    same_tasks |= same_ids and any(task.corrected for task in tasks)
    return replace(
        stored,
        task_digest=manifest.task_digest if same_tasks else stored.task_digest,
        judge="auto" if manifest.judge == "auto" else "shared",
        judgings=all_shared(tasks),
        revision=manifest.revision,
    )


def _identity(manifest: Manifest) -> dict[str, Any]:
    return {
        "weights": manifest.weights or manifest.model,
        "model_revision": manifest.revision,
        "the task set": manifest.task_digest,
        "seed": manifest.seed,
        "judge": manifest.judge,
        **{name: getattr(manifest, name) for name in _MODEL_SETUP},
        **asdict(manifest.protocol),
    }
