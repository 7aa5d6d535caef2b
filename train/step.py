"""One training step, from choosing its tasks to saving and evaluating its weights."""

import contextlib
import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from ..common.errors import MurphyError
from ..common.hashing import stable_hash
from ..common.pieces import PieceError
from ..rollout.rewarding import logged_metrics
from ..rollout.samplers.base import SamplerError
from ..rollout.tree import Tree
from .algorithms.example import Example
from .algorithms.metrics import staleness_of, tree_metrics
from .engine.cpu_head import preferred_row
from .engine.ranks import main_rank_logger, ranks
from .engine.update import Update
from .run.piece_calls import make_examples
from .run.session import Session

logger = main_rank_logger(__name__)

MAX_ROUNDS = 100  # of proposals in one step

# It yields the loss, and is sent the gradient's norm and the learning rate.
Step = Generator[torch.Tensor, tuple[float, float], None]


def take_step(session: Session, model: Any) -> Step:
    """Make the next step. All ranks do so together, and each gets all trees and examples.

    The function pauses once, when the gradient is ready, for `Trainer` to step the optimiser.

    Args:
        session: The open run.
        model: The policy, inside whatever wrapper shares it among the ranks.
    """
    trainer, args, models = session.trainer, session.plan.args, session.models
    queue, rollouts, saver = session.queue, session.rollouts, session.saver
    version = trainer.state.global_step  # the weights have had this many steps
    step = version + 1
    started = time.perf_counter()
    metrics: dict[str, float] = {}

    # With `num_iterations`, later steps train on the same examples again. A checkpoint cannot
    # hold those, so only the first of these steps may be abandoned and saved.
    is_fresh = session.update is None
    with session.saving_on_error() if is_fresh else contextlib.nullcontext():
        if session.update is None:
            # 1. The task sampler proposes tasks, also for the steps that are sampled ahead.
            with rollouts.held():
                queue.propose_ahead(version)

            # 2. The sampler gets the current weights, unless it is busy and cannot take them.
            with _timed(metrics, "time/sync"):
                if rollouts.sampler.loads_while_sampling:
                    rollouts.sync(version)
                    rollouts.start_growing(queue.pending, version)
                elif not rollouts.is_started(version):
                    rollouts.sync(version)

            # 3. Each task grows a tree of scored attempts.
            with _timed(metrics, "time/rollout"):
                trees = _grow_until_full(session, version)
            rollouts.sampler.sleep()

            # 4. The algorithms turn the accepted trees into examples.
            accepted = [tree for tree in trees if tree.accepted]
            with rollouts.held():
                seed = stable_hash(args.seed, version, "algorithm")
                examples = make_examples(session.plan.pieces, accepted, seed, models.vocabulary)
            metrics |= logged_metrics(trees) | tree_metrics(trees, version, session.plan.has_tools)
            if step == 1:
                _warn_without_signal(examples)

            # 5. The trees are stored, and every piece may learn from them.
            if any(tree.nodes for tree in trees):  # a warm start may sample nothing
                ranks.on_main(lambda: session.plan.store.folder.write_trees(step, trees))
            session.missing.check(trees, version)
            with rollouts.held():
                session.hooks.observe(trees, stable_hash(args.seed, version, "observe"))

            # 6. The sampler is idle here, so it can take the weights and go on to later steps.
            if queue.pending:
                with _timed(metrics, "time/sync"):
                    rollouts.sync(version)
                    rollouts.start_growing(queue.pending, version + 1)

            # 7. The examples are packed into rows, and shared out among the ranks.
            session.update = Update(
                [replace(item, staleness=staleness_of(item.version, version)) for item in examples],
                trainer.accelerator,
                pack_tokens=args.pack_tokens,
                preferred_tokens=preferred_row(models.policy),
                share=models.is_packed,
                max_sampler_ratio=session.max_sampler_ratio,
            )

        # 8. Each row goes forward and backward.
        torch.manual_seed(stable_hash(args.seed, version, ranks.index))
        own_loss, figures = session.update.backward(
            model,
            reference=models.reference(model),
            teacher=models.teacher(model),
            before_row=session.check_stop if is_fresh else lambda: None,
        )
    figures["loss"] = fmean(ranks.gather(own_loss.item()))
    _check_update(figures, step, args.max_logprob_gap)

    # 9. `Trainer` clips the gradient and steps the optimiser.
    with _timed(metrics, "time/optimizer"):
        grad_norm, learning_rate = yield own_loss.new_tensor(figures["loss"])
    if not math.isfinite(grad_norm) and not args.fp16:
        loss_name = type(session.plan.pieces.loss).__name__
        raise MurphyError(
            f"the gradient of step {step} is not finite, although the loss {loss_name} was; "
            "the last checkpoint is from before it"
        )
    if models.average:
        models.average.update()

    # 10. The step is logged.
    with rollouts.held():
        metrics |= figures | session.hooks.metrics()
    metrics |= {"grad_norm": grad_norm, "learning_rate": learning_rate}
    metrics["time/step"] = time.perf_counter() - started
    session.record(step, metrics)
    trainer.log(metrics)

    # 11. Once the examples are used up, the run is saved and evaluated if that is due.
    is_last = step == args.max_steps or trainer.control.should_training_stop
    has_steps_left = step % args.num_iterations > 0
    if has_steps_left and not is_last:
        return
    session.update = None
    session.note_piece_state(rollout_in_use=has_steps_left)
    if saver.is_due(step, is_last):
        saver.save(step)
    with session.saving_on_error():
        results = session.evaluate_if_due(step, is_last)
    if results:
        trainer.log(results)
        saver.keep_best(step)


def _grow_until_full(session: Session, version: int) -> list[Tree]:
    """Ask for more tasks until `prompts_per_step` trees are accepted. Returns all that grew."""
    queue, rollouts = session.queue, session.rollouts
    tasks = queue.pop()
    trees: list[Tree] = []
    for round_number in range(1, MAX_ROUNDS + 1):
        grown = rollouts.grow(tasks, version, first_slot=len(trees))
        trees += grown
        with rollouts.held():
            queue.mark_accepted(grown, version, round_number)
            lacking = session.plan.args.prompts_per_step - sum(tree.accepted for tree in trees)
            tasks = queue.propose(version, lacking, round_number) if lacking else []
        if not tasks:
            return trees
    problem = f"has not filled step {version + 1} in {MAX_ROUNDS} rounds; to give up, propose none"
    raise PieceError.of("task_sampler", session.plan.pieces.task_sampler, problem)


def _warn_without_signal(examples: Sequence[Example]) -> None:
    """This is for the first step. Later, the alerts tell a lasting lack from chance."""
    if not any(item.has_advantage or item.teacher_prompt_ids for item in examples if item.weight):
        logger.warning(
            "No group has a signal in step 1: siblings all got the same credit, so the "
            "rewards teach nothing."
        )


def _check_update(figures: dict[str, float], step: int, max_gap: float) -> None:
    """Stop before a wrong gradient reaches the weights."""
    if not all(map(math.isfinite, figures.values())):
        raise MurphyError(
            f"the loss of step {step} is not finite; lower learning_rate and start again"
        )
    gap = figures.get("sampler/fresh_logprob_gap", 0.0)
    if gap > max_gap:
        raise SamplerError(
            f"the sampler's log-probs differ from the trainer's by {gap:.2f} a token, more "
            "than max_logprob_gap: it holds other weights, or samples another distribution"
        )


@contextlib.contextmanager
def _timed(metrics: dict[str, float], name: str) -> Iterator[None]:
    """Add the seconds that the block takes to this metric."""
    started = time.perf_counter()
    yield
    metrics[name] = metrics.get(name, 0.0) + time.perf_counter() - started
