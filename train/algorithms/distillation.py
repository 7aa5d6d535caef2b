"""Teaches the first attempt what the model can do once it has been told more.

Repair distillation follows RLTF-SD (arXiv 2602.02482), with a weight of our own. SDPO (arXiv
2601.20802) is the sampled-token form of `trl.experimental.sdpo`, with prompts of our own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BeforeValidator, NonNegativeFloat
from torch import Tensor

from ...common.options import Condition, Share, option
from ...rollout.tree import Node, Tree
from .algorithm import Algorithm
from .example import Example
from .loss import Loss, Tokens

_MAX_RATIO = 2.0  # of the policy to the one that sampled, as in TRL
_REPAIR_WEIGHT = 0.5
_AVERAGE = Condition("`teacher: ema`", lambda piece: piece.teacher == "ema")


def _switch_as_weight(value: object) -> object:
    return {"true": _REPAIR_WEIGHT, "false": 0.0}.get(str(value).lower(), value)


@dataclass(kw_only=True)
class RepairDistillation(Algorithm):
    """A passing retry is also trained as an answer to the bare task, under the run's own loss.

    Its advantage is `distill_repairs` times the share of first answers that failed.
    """

    distill_repairs: Annotated[NonNegativeFloat, BeforeValidator(_switch_as_weight)] = option(
        _REPAIR_WEIGHT,
        f"Train passing retries as first answers too, at this weight. `true` is {_REPAIR_WEIGHT}.",
        flag={"nargs": "?", "const": True},
    )

    def __post_init__(self) -> None:
        self._figures: dict[str, float] = {}

    def examples(self, trees: Sequence[Tree]) -> Iterator[Example]:
        """A retry that the length limit cut off is left out, since it would teach not to stop."""
        self._figures = {"repairs_distilled": 0}
        for tree in trees:
            answers = tree.first_answers()
            for node in tree.kept() if answers else ():
                if node.turn > 1 and node.is_solution and not node.truncated:
                    self._figures["repairs_distilled"] += 1
                    failed = 1 - fmean(answer.solved for answer in answers)
                    yield Example.from_node(
                        node,
                        prompt_ids=answers[0].prompt_ids,
                        advantage=self.distill_repairs * failed,
                    )

    def metrics(self) -> dict[str, float]:
        """How many repairs the latest rollout gave."""
        return self._figures


@dataclass
class SdpoLoss(Loss):
    """A token's advantage is its teacher's log-prob less its own. Every answer weighs the same."""

    def token_losses(self, tokens: Tokens) -> Tensor:
        """The gradient is that of the reverse KL to the teacher, at the sampled tokens."""
        if tokens.teacher_logprobs is None:
            raise ValueError("its examples need `teacher_prompt_ids`")
        logprobs = tokens.logprobs.detach()
        advantages = tokens.teacher_logprobs - logprobs
        ratio = (logprobs - tokens.old_logprobs).exp().clamp(max=_MAX_RATIO)
        tokens.log("teacher_advantage", advantages)
        return -advantages * tokens.logprobs * ratio * tokens.sampler_weights / tokens.lengths

    def denominator(self, examples: Sequence[Example]) -> float:
        """The number of answers."""
        return len(examples)


@dataclass(kw_only=True)
class Sdpo(Algorithm):
    """The same model, shown an answer's feedback and a passing sibling, teaches each first answer.

    It needs no retries, and has a signal where every answer fails. `weight` scales its loss.
    """

    reads_feedback = True
    uses_run_loss = False

    teacher: Literal["live", "frozen", "ema"] = option(
        "ema", "`sdpo`'s: the policy, the model that it started from, or a moving average."
    )
    teacher_update_rate: Share = option(
        0.05, "How far the average moves towards the policy in a step.", _AVERAGE
    )
    weight: NonNegativeFloat = option(1.0, "Scales its loss.")

    def examples(self, trees: Sequence[Tree]) -> Iterator[Example]:
        """An answer whose teacher would know no more has weight 0, and stays in the denominator."""
        loss = SdpoLoss()
        for tree in trees:
            for node in tree.first_answers():
                teacher_ids = None if node.pruned else self._teacher_prompt(tree, node)
                yield Example.from_node(
                    node,
                    advantage=0.0,
                    loss=loss,
                    weight=self.weight if teacher_ids else 0.0,
                    teacher_prompt_ids=teacher_ids or node.prompt_ids,
                )

    def _teacher_prompt(self, tree: Tree, node: Node) -> list[int] | None:
        solutions = (other.code for other in tree.nodes if other.is_solution and other is not node)
        solution, feedback = next(solutions, ""), "" if node.solved else node.feedback
        if not (tree.task and (solution or feedback)):
            return None
        return self.prompter.teacher_prompt_ids(tree.task, feedback, solution)
