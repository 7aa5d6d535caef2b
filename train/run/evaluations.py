"""Evaluations along a run: before training, every so many steps, and at the end."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rich.console import Console

from ...evaluation.evaluate import unusable_tasks
from ...evaluation.licenses import model_license, tasks_license
from ...evaluation.loop import Refiner
from ...evaluation.records import Manifest, read_episodes
from ...evaluation.runs import RunFolder
from ...evaluation.summary import SUMMARY, curves, summary_table, write_results
from ...reports.statistics import sign_test
from ...tasks.task import Task, digest_of
from ..config.options import MurphyConfig
from ..engine.ranks import Ranks
from .rollouts import Rollouts


class Evaluations:
    def __init__(
        self,
        args: MurphyConfig,
        tasks: Sequence[Task],
        refiner: Refiner,
        rollouts: Rollouts,
        folder: RunFolder,
        ranks: Ranks,
    ) -> None:
        self._args, self._tasks, self._refiner = args, tasks, refiner
        self._rollouts, self._folder, self._ranks = rollouts, folder, ranks
        self._manifest = ranks.on_main(self._describe)

    def run(self, step: int) -> dict[str, float]:
        started = time.perf_counter()
        episodes = self._rollouts.episodes(step, self._refiner, self._tasks)
        names: dict[str, Any] = {"name": f"{self._folder.path.resolve().name} step {step}"}
        names |= (
            {"train_seed": self._args.seed, "run": "../..", "model": str(self._folder.path)}
            if step
            else {"method": "Base"}
        )
        summary = self._ranks.on_main(
            lambda: write_results(
                self._folder.evaluation(step), replace(self._manifest, **names), episodes
            )
        )
        return {**curves(summary), "time/evaluation": time.perf_counter() - started}

    def _describe(self) -> Manifest:
        args, tasks, model = self._args, self._tasks, str(self._args.model_name_or_path)
        return Manifest(
            name="",
            model=model,
            tasks=args.eval_tasks or "given in code",
            task_ids=[task.task_id for task in tasks],
            task_digest=digest_of(tasks),
            protocol=self._refiner.protocol,
            seed=self._refiner.seed,
            backbone=model,
            unusable=unusable_tasks(self._refiner.scorer, tasks),
            licenses=model_license(model)
            | (tasks_license(args.train_tasks) if args.train_tasks else {}),
        )


def print_before_and_after(folder: RunFolder) -> None:
    steps = [
        step for step in folder.evaluation_steps() if (folder.evaluation(step) / SUMMARY).exists()
    ]
    if len(steps) < 2:
        return
    paths = {
        f"Before (step {steps[0]})": folder.evaluation(steps[0]),
        f"After (step {steps[-1]})": folder.evaluation(steps[-1]),
    }
    Console().print(
        summary_table(
            {name: json.loads((path / SUMMARY).read_text()) for name, path in paths.items()}
        )
    )
    change: dict[str, int] = {}
    for sign, path in zip((-1, 1), paths.values(), strict=True):
        for episode in read_episodes(path):
            change[episode.task_id] = (
                change.get(episode.task_id, 0) + sign * episode.attempts[-1].solved
            )
    wins, losses = (
        sum(value > 0 for value in change.values()),
        sum(value < 0 for value in change.values()),
    )
    print(
        f"Tasks that got better at the last iteration: {wins}; worse: {losses} "
        f"(sign test, p = {sign_test(wins, losses):.2g})."
    )
