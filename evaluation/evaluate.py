"""Runs an evaluation into its folder, and continues one that was interrupted."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..common.console import progress
from ..common.errors import InputError
from ..common.files import append_journal, exclusive, write_jsonl
from ..common.user_code import is_same_code
from ..environments.environment import Environment
from ..environments.needs import NoSandbox, needs_sandbox, tested_tasks
from ..rewards.judging import Judging
from ..rewards.scorer import BaseScorer
from ..rollout.attempt import Attempter
from ..rollout.conversation import Prompts
from ..rollout.model import Model
from ..tasks.task import Task, tests_digest_of
from .difficulty import difficulty_of
from .loop import Refiner
from .records import EPISODES, MANIFEST, REPLACED, Episode, Manifest, read_episodes
from .rescoring import outdated_episodes
from .summary import SUMMARY, write_results
from .usable import check_environment, settle_judging, unusable_tasks

logger = logging.getLogger(__name__)

_MODEL_SETUP = ("sampler", "dtype", "model_files")


def evaluate(
    manifest: Manifest,
    tasks: Sequence[Task],
    folder: Path,
    open_model: Callable[[], AbstractContextManager[Model]],
    open_scorer: Callable[[], BaseScorer],
    prompts: Prompts,
) -> dict[str, Any]:
    """Returns the summary. The model is opened only if something is left to do."""
    environment = prompts.environment
    check_environment(environment, tasks, manifest.protocol)
    manifest = replace(manifest, tests_digest=tests_digest_of(tasks))
    with exclusive(folder):
        manifest, episodes = _continue(folder, manifest, tasks)
        with open_scorer() if needs_sandbox(environment, tasks) else NoSandbox() as scorer:
            is_new_runtime = manifest.runtime != scorer.fingerprint
            if is_new_runtime or _jobs(manifest, tasks, episodes):
                manifest = _in_runtime(manifest, scorer, tasks, environment)
            if episodes and is_new_runtime:
                tested = tested_tasks(environment, tasks)
                episodes = _still_valid(folder, manifest, scorer, tested, episodes)
            if jobs := _jobs(manifest, tasks, episodes):
                if episodes:
                    done = len(episodes)
                    logger.info("Continuing: %d episodes are done, %d remain", done, len(jobs))
                with open_model() as model:
                    manifest.save(folder)
                    settings, seed = manifest.protocol, manifest.seed
                    refiner = Refiner(Attempter(model, prompts), scorer, settings, seed)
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


def _in_runtime(
    manifest: Manifest, scorer: BaseScorer, tasks: Sequence[Task], environment: Environment
) -> Manifest:
    """The manifest with this scorer's runtime, and with what the tasks' references do there."""
    stored = manifest.judgings
    if manifest.runtime not in (None, scorer.fingerprint):
        # How to judge a task was decided by its reference, so not well where that failed.
        stored = {name: stored[name] for name in stored if name not in manifest.unusable}
    judgings = settle_judging(scorer, tested_tasks(environment, tasks), stored)
    unusable = unusable_tasks(scorer, tasks, environment)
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


def all_shared(tasks: Sequence[Task]) -> dict[str, dict[str, Any]]:
    """How every task was judged before judges were stored. What was begun so goes on so."""
    return {task.task_id: asdict(Judging(why="it was begun that way")) for task in tasks}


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
