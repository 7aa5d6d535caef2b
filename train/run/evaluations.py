"""Evaluations along a run: before training, every so many steps, and at the end."""

import time
from dataclasses import replace
from typing import Any

from ...environments.needs import tested_tasks
from ...evaluation.licenses import model_license
from ...evaluation.loop import Refiner
from ...evaluation.provenance import backbone_of, training_licenses
from ...evaluation.records import Manifest
from ...evaluation.summary import curves, write_results
from ...evaluation.usable import settle_judging, unusable_tasks
from ...rewards.scorer import BaseScorer
from ...rollout.attempt import Attempter
from ...rollout.sampled_model import SampledModel
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ...tasks.task import digest_of, tests_digest_of
from ..engine.ranks import ranks
from .old_identity import stored_judgings
from .plan import Plan
from .rollouts import Rollouts
from .services import autocast_dtype
from .task_sets import interval_in_steps


class Evaluations:
    """Runs the refinement loop on the policy, and stores the results in the run's folder."""

    def __init__(self, plan: Plan, scorer: BaseScorer, rollouts: Rollouts) -> None:
        self._plan, self._rollouts = plan, rollouts
        self._tested = tested_tasks(plan.setup.environment, plan.eval_tasks)
        self.manifest = ranks.on_main(lambda: self._describe(scorer))  # of all of them
        settle_judging(scorer, self._tested, self.manifest.judgings)  # as the first rank does
        settings = plan.eval_settings
        policy = SampledModel(rollouts.sampler, plan.chat_format, settings.sampling)
        attempter = Attempter(policy, plan.eval_prompts)
        self._refiner = Refiner(attempter, scorer, settings, rewarder=rollouts.rewarder)

    def is_due(self, step: int, last: bool) -> bool:
        """Once for a step, also when a run stopped between saving that step and evaluating it."""
        args = self._plan.args
        is_due = last or step in (0, args.max_steps)
        if args.eval_steps and step >= args.eval_delay:
            every = interval_in_steps(args.eval_steps, args.max_steps)
            last_chance = step - args.num_iterations  # a run evaluates only between rollouts
            is_due = is_due or step // every > last_chance // every
        return is_due and not ranks.on_main(lambda: self._is_done(step))

    def run(self, step: int) -> dict[str, float]:
        """Evaluate the weights of that step. Returns the figures to log."""
        plan, folder, started = self._plan, self._plan.store.folder, time.perf_counter()
        episodes = self._rollouts.episodes(step, self._refiner, plan.eval_tasks)
        manifest = replace(self.manifest, name=f"{folder.path.resolve().name} step {step}")
        if step:
            seed = plan.args.seed
            manifest = replace(manifest, train_seed=seed, run="../..", model=str(folder.path))
        else:
            manifest = replace(manifest, method="Base")
        summary = ranks.on_main(lambda: write_results(folder.evaluation(step), manifest, episodes))
        return {**curves(summary), "time/evaluation": time.perf_counter() - started}

    def _is_done(self, step: int) -> bool:
        rows = self._plan.store.folder.read_metrics()
        return any(row["step"] == step and "eval/iter_1" in row for row in rows)

    def _describe(self, scorer: BaseScorer) -> Manifest:
        plan, args, tasks = self._plan, self._plan.args, self._plan.eval_tasks
        stored = stored_judgings(plan.store.manifest, tasks)
        judgings = settle_judging(scorer, self._tested, stored)
        name = str(args.model_name_or_path)
        backbone = backbone_of(name)
        return Manifest(
            name="",
            model=name,
            tasks=args.eval_tasks or "given in code",
            task_ids=[task.task_id for task in tasks],
            task_digest=digest_of(tasks),
            protocol=plan.eval_settings,
            backbone=backbone,
            unusable=unusable_tasks(scorer, tasks, plan.prompts.environment),
            licenses=model_license(backbone) | training_licenses(args.train_tasks),
            tests_digest=tests_digest_of(tasks),
            revision=args.model_revision,
            judge=scorer.judge,
            judgings=judgings,
            runtime=scorer.fingerprint,
            **self._sampled_by(),
        )

    def _sampled_by(self) -> dict[str, Any]:
        """The sampler's kind and dtype, as far as they are known."""
        dtype = autocast_dtype(self._plan.args) or self._rollouts.policy.dtype
        dtype_name = str(dtype).removeprefix("torch.")
        if isinstance(self._rollouts.sampler, TransformersSampler):
            return {"sampler": "transformers", "dtype": dtype_name}
        if self._plan.sampler_kind == "vLLM":
            return {"sampler": "vLLM", "dtype": dtype_name}
        return {"sampler": "vLLM"} if self._plan.sampler_kind == "vLLM server" else {}
