"""Runs an evaluation into its folder, and continues one that was interrupted."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..common.console import progress, say, say_each
from ..common.errors import InputError
from ..common.files import append_journal, exclusive, write_jsonl
from ..rewards.checks import ENVIRONMENT_REMEDY, check_tasks
from ..rewards.scorer import BaseScorer
from ..rollout.prompts import Templates
from ..tasks.task import Task
from .loop import Refiner
from .models import Model
from .records import EPISODES, MANIFEST, Episode, Manifest, read_episodes
from .summary import write_results


def evaluate(
    manifest: Manifest,
    tasks: Sequence[Task],
    folder: Path,
    open_model: Callable[[], AbstractContextManager[Model]],
    open_scorer: Callable[[], BaseScorer],
    templates: Templates,
) -> dict[str, Any]:
    """Returns the summary. The model and the scorer are opened only if something is left to do."""
    with exclusive(folder):
        episodes = _continue(folder, manifest)
        done = {(episode.task_id, episode.repeat) for episode in episodes}
        jobs = [
            (task, repeat)
            for repeat in range(manifest.protocol.repeats)
            for task in tasks
            if (task.task_id, repeat) not in done
        ]
        if not jobs:
            manifest = replace(manifest, unusable=Manifest.load(folder).unusable)
            return write_results(folder, manifest, episodes)
        if episodes:
            say(f"Continuing: {len(episodes)} episodes are done, {len(jobs)} remain")
        with open_scorer() as scorer, open_model() as model:
            manifest = replace(manifest, unusable=unusable_tasks(scorer, tasks))
            manifest.save(folder)
            with progress("episodes", len(jobs)) as advance:

                def record(episode: Episode) -> None:
                    append_journal(folder / EPISODES, asdict(episode))
                    advance()

                episodes += asyncio.run(
                    Refiner(model, scorer, manifest.protocol, manifest.seed, templates).run(
                        jobs, record
                    )
                )
        return write_results(folder, manifest, episodes)


def unusable_tasks(scorer: BaseScorer, tasks: Sequence[Task]) -> dict[str, str]:
    """Names them to the user. They stay in the denominator, as they do officially."""
    with progress("checking evaluation tasks", len(tasks)) as advance:
        checks = check_tasks(scorer, tasks, repeats=1, on_done=advance)
    unusable = {name: check.explanation for name, check in checks.items() if check.problem}
    say_each(
        f"{len(unusable)} of {len(tasks)} evaluation tasks are unusable here, and still counted:",
        unusable,
    )
    if any(check.problem == "missing_library" for check in checks.values()):
        say(ENVIRONMENT_REMEDY)
    return unusable


def _continue(folder: Path, manifest: Manifest) -> list[Episode]:
    episodes = read_episodes(folder)
    if episodes and (folder / MANIFEST).exists():
        before, now = _identity(Manifest.load(folder)), _identity(manifest)
        if changed := [
            f"{key} was {before[key]!r}, is {now[key]!r}" for key in now if before[key] != now[key]
        ]:
            raise InputError(
                f"{folder} holds another evaluation ({'; '.join(changed)}); choose another --out"
            )
    elif episodes:
        raise InputError(f"{folder} holds episodes but no {MANIFEST}; choose another --out")
    write_jsonl(folder / EPISODES, map(asdict, episodes))  # drops a line that a kill cut short
    return episodes


def _identity(manifest: Manifest) -> dict[str, Any]:
    model = {"weights": manifest.weights} if manifest.weights else {"weights": manifest.model}
    return {
        **model,
        "the task set": manifest.task_digest,
        "seed": manifest.seed,
        **asdict(manifest.protocol),
    }
