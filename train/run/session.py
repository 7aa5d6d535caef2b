"""What is open while a run trains: its folder, the scorer, the sampler and the log."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...common.console import progress, say
from ...common.errors import InputError
from ...evaluation.loop import Refiner
from ...evaluation.models import SampledModel
from ...rewards.checks import Check, check_tasks
from ...rewards.scorer import BaseScorer
from ...rollout.growth import TreeBuilder
from ...rollout.samplers.base import Sampler
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ...tasks.task import Task
from ..algorithms.loss import Objective
from ..engine.policy import PolicyWeights
from ..engine.ranks import Ranks
from .curriculum import Curriculum
from .evaluations import Evaluations
from .metrics_log import MetricsLog
from .plan import Plan
from .rollouts import Rollouts
from .services import open_sampler, open_scorer
from .stopping import StopRequest

_SHOWN = (
    "reward",
    "solve_rate/turn_1",
    "repair_rate",
    "no_signal",
    "kl",
    "entropy",
    "length",
    "time/step",
)


@dataclass
class Session:
    plan: Plan
    ranks: Ranks
    stop: StopRequest
    first_step: int
    objective: Objective
    rollouts: Rollouts
    evaluations: Evaluations | None
    logbook: MetricsLog | None  # on the main rank

    def check_stop(self) -> None:
        self.ranks.each(self.stop.check)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        def write() -> None:
            assert self.logbook
            self.logbook.write(step, metrics)
            shown = [name for name in metrics if name.startswith("eval/iter")] or [
                name for name in _SHOWN if name in metrics
            ]
            say(
                f"step {step}/{self.plan.args.max_steps}  "
                + "  ".join(f"{name} {metrics[name]:.3g}" for name in shown)
            )
            if metrics.get("no_signal") == 1:
                say(
                    "  No group has a signal: siblings all got the same credit, "
                    "so the rewards teach nothing in this step."
                )

        self.ranks.on_main(write)

    def evaluate_if_due(self, step: int, last: bool = False) -> dict[str, float]:
        """Once for a step, also when a run stopped between saving that step and evaluating it."""
        every, reuse = self.plan.eval_steps, self.plan.args.num_iterations
        due = (
            last
            or step in (0, self.plan.args.max_steps)
            or (every and step // every > (step - reuse) // every)
        )
        if self.evaluations is None or not due:
            return {}
        rows = self.plan.store.folder.read_metrics
        if self.ranks.on_main(
            lambda: any(row["step"] == step and "eval/iter_1" in row for row in rows())
        ):
            return {}
        self.record(step, metrics := self.evaluations.run(step))
        return metrics

    def finish(self, step: int) -> None:
        if self.plan.args.vllm_server_base_url:  # it outlives the run
            self.rollouts.sync(step)
        self.ranks.on_main(lambda: self.plan.store.finish(step))


@contextlib.contextmanager
def open_session(
    plan: Plan,
    model: Callable[[], Any],
    sharded: bool,
    scorer: BaseScorer | None,
    sampler: Sampler | None,
    resume: str | bool | None,
) -> Iterator[Session | None]:
    """Yields None when the run is finished already."""
    args, ranks, stop = plan.args, Ranks(), StopRequest()
    tell = say if ranks.is_main else lambda _: None
    with contextlib.ExitStack() as stack:
        manifest = ranks.on_main(lambda: stack.enter_context(plan.store.claim()))
        first_step = ranks.on_main(lambda: _first_step(plan, manifest, resume))
        if first_step is None:
            tell(
                f"This run finished at step {manifest['step']}, and is left as it is. A larger max_steps extends it."
            )
            yield None
            return
        if first_step:
            tell(
                f"{'Extending the finished run' if manifest['finished'] else 'Continuing'} from step {first_step}"
            )
        stack.enter_context(stop.listening())
        scorer = scorer or stack.enter_context(
            open_scorer(args, plan.train_tasks + plan.eval_tasks)
        )
        tell(f"Scoring with {scorer.description}")
        if len(set(ranks.gather(scorer.fingerprint))) > 1:
            raise InputError(
                "the ranks' reward servers differ in environment or isolation; give all the same reward_urls"
            )
        if manifest.get("fingerprint", scorer.fingerprint) != scorer.fingerprint:
            tell(
                f"The task environment has changed since this run began, with {manifest['scorer']}"
            )
        curriculum = _vetted(plan, scorer, manifest, ranks, stop)
        if sampler is None:
            path = (
                plan.weights_path()
                if plan.sampler_kind == "vLLM" and args.model_name_or_path
                else None
            )
            sampler = open_sampler(
                args,
                model(),
                path,
                plan.codec.context_length,
                sharded=sharded,
                run_id=manifest["id"],
            )
            stack.callback(sampler.close)
            tell(f"Sampling with {plan.sampler_kind}")
        if (sampler.max_length or math.inf) < plan.codec.context_length:
            raise InputError(
                f"the sampler takes {sampler.max_length} tokens; set max_context_length to that, or raise its limit"
            )
        grower = TreeBuilder(
            sampler,
            scorer,
            plan.codec,
            args.num_generations,
            args.max_completion_length,
            args.temperature,
            args.train_feedback,
            args.feedback_budget,
            args.reward == "binary",
            plan.extra_rewards,
            plan.templates,
        )
        rollouts = Rollouts(
            args, grower, curriculum, lambda: PolicyWeights(model(), ranks.is_main), ranks, stop
        )
        stack.callback(rollouts.close)
        evaluations = None
        if plan.eval_tasks:
            protocol = args.protocol(plan.templates)
            refiner = Refiner(
                SampledModel(sampler, plan.codec, protocol),
                scorer,
                protocol,
                templates=plan.templates,
            )
            evaluations = Evaluations(
                args, plan.eval_tasks, refiner, rollouts, plan.store.folder, ranks
            )
        ranks.on_main(
            lambda: plan.store.begin(
                first_step, curriculum.checks, scorer.description, scorer.fingerprint
            )
        )
        logbook = (
            MetricsLog(plan.store.folder, plan.store.args, manifest["id"], plan.uses_wandb)
            if ranks.is_main
            else None
        )
        if logbook:
            stack.push(lambda failure, *_: logbook.close(failed=failure is not None))
        # The transformers sampler is the policy itself, so there is nothing to correct.
        objective = args.objective(corrects_sampler=not isinstance(sampler, TransformersSampler))
        yield Session(plan, ranks, stop, first_step, objective, rollouts, evaluations, logbook)


def _first_step(plan: Plan, manifest: dict[str, Any], resume: str | bool | None) -> int | None:
    folder, last_step = plan.store.folder, plan.args.max_steps
    step = max(folder.checkpoint_steps(), default=0)
    if (
        isinstance(resume, str)
        and resume.lower() != "true"
        and Path(resume).resolve() != folder.checkpoint(step).resolve()
    ):
        raise InputError(
            "resume_from_checkpoint: a run continues from the last checkpoint in its own output_dir, by itself"
        )
    if manifest["finished"] and manifest["step"] >= last_step:
        return None
    if manifest["finished"] and step != manifest["step"]:
        raise InputError(
            f"the run in {folder.path} is finished and has no last checkpoint to extend; choose another output_dir"
        )
    if step > last_step:
        raise InputError(
            f"max_steps is {last_step}, but the run in {folder.path} has reached step {step}"
        )
    return step


def _vetted(
    plan: Plan, scorer: BaseScorer, manifest: dict[str, Any], ranks: Ranks, stop: StopRequest
) -> Curriculum:
    args = plan.args

    def check(tasks: list[Task]) -> dict[str, Check]:
        share = ranks.share(tasks)
        with progress(
            "checking training tasks", len(share), show=ranks.is_main and bool(share)
        ) as advance:

            def on_done() -> None:
                advance()
                stop.check()

            parts = ranks.each(
                lambda: check_tasks(scorer, share, args.check_repeats, on_done=on_done)
            )
        return {name: result for part in parts for name, result in part.items()}

    def fits(task: Task) -> bool:
        return (
            plan.codec.fit(plan.templates.conversations(task), args.max_completion_length)
            is not None
        )

    curriculum = Curriculum(
        plan.train_tasks,
        args,
        {name: Check(**values) for name, values in manifest["checks"].items()},
    )
    curriculum.vet(math.ceil(args.max_steps / args.num_iterations), check, fits, loud=ranks.is_main)
    return curriculum
