"""GRPO, MURPHY and MaxRL: each answer is pushed by how it compares with its siblings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from ...common.options import Condition, option
from ...rollout.tree import TESTS, Node, Tree
from .algorithm import Algorithm
from .credit import RULES, advantages, kept_groups, propagate_credit
from .example import Example
from .pruning import prune_between_groups, prune_within_groups

_MAXRL_EPSILON = 1e-6
_CREDIT = Condition("a `credit` other than none", lambda piece: piece.credit != "none")
_PRUNING = Condition("`pruning`", lambda piece: piece.pruning != "none")
_INTER = Condition("`pruning: inter`", lambda piece: piece.pruning == "inter")
_MASKING = Condition("`mask_truncated_completions`", lambda piece: piece.mask_truncated_completions)


def _switch_as_scale(value: object) -> object:
    """As in TRL, true is `group` and false is `none`."""
    return {"true": "group", "false": "none"}.get(str(value).lower(), value)


def _known_rule(name: str) -> str:
    """Users may add to `RULES`, so it is looked at for each value."""
    if name not in RULES:
        raise ValueError(f"must be one of {', '.join(RULES)}")
    return name


@dataclass(kw_only=True)
class Murphy(Algorithm):
    """Credit flows from retries back to their parents, and siblings are compared by credit.

    The arguments are the run's options of the same names. To compare siblings in another way,
    subclass it and write `advantages`.

    Example:
        ```python
        class AgainstTheBest(Murphy):
            def advantages(self, siblings):
                best = max(node.credit for node in siblings)
                return [node.credit - best for node in siblings]
        ```
    """

    credit: Annotated[str, AfterValidator(_known_rule)] = option(
        "mars", "`mars`, `mers` or `none`."
    )
    gamma: Annotated[float, Field(ge=0, le=1)] | None = option(
        None, "Discount on the children's credit. Default: 1 for `mars`, 0.9 for `mers`.", _CREDIT
    )
    scale_rewards: Annotated[Literal["group", "none"], BeforeValidator(_switch_as_scale)] = option(
        "group", "Whether advantages are divided by the siblings' spread."
    )
    pruning: Literal["none", "intra", "inter"] = option(
        "none", "Within groups of siblings, or between them."
    )
    prune_keep: PositiveInt = option(
        4, "Siblings (`intra`) or groups of children (`inter`) to keep.", _PRUNING
    )
    prune_mean_weight: float = option(0.0, "The weight of a group's mean reward.", _INTER)
    prune_std_weight: float = option(1.0, "The weight of its standard deviation.", _INTER)
    prune_first: bool = option(False, "Take credit and advantages from the pruned tree.", _PRUNING)
    mask_truncated_completions: bool = option(False, "Answers at the length limit get no loss.")
    mask_truncated_baseline: bool = option(
        False, "Also leave them out of their siblings' mean and spread.", _MASKING
    )

    def examples(self, trees: Sequence[Tree]) -> Iterator[Example]:
        """One example for each node that is neither pruned nor masked."""
        for tree in trees:
            self.assign(tree)
            for node in tree.kept():
                if not (self.mask_truncated_completions and node.truncated):
                    yield Example.from_node(node)

    def assign(self, tree: Tree) -> None:
        """Set each node's credit and advantage, and whether it is pruned."""
        if self.prune_first:
            self._prune(tree)
        propagate_credit(tree, self.credit, self.gamma)
        for group in kept_groups(tree).values():
            if self.mask_truncated_baseline:
                group = [node for node in group if not node.truncated]
            for node, advantage in zip(group, self.advantages(group) if group else [], strict=True):
                node.advantage = advantage
        if not self.prune_first:
            self._prune(tree)

    def advantages(self, siblings: Sequence[Node]) -> Sequence[float]:
        """One for each of one or more siblings, whose `credit` is set."""
        return advantages([node.credit for node in siblings], self.scale_rewards == "group")

    def _prune(self, tree: Tree) -> None:
        if self.pruning == "intra":
            prune_within_groups(tree, self.prune_keep)
        elif self.pruning == "inter":
            prune_between_groups(
                tree, self.prune_keep, self.prune_mean_weight, self.prune_std_weight
            )


@dataclass(kw_only=True)
class Grpo(Murphy):
    """No credit flows back: every group, of first answers or of retries, stands on its rewards."""

    credit: str = field(default="none", init=False)
    gamma: float | None = field(default=None, init=False)


@dataclass(kw_only=True)
class MaxRl(Murphy):
    """Divides by the group's mean reward and not by its spread, which weights hard tasks up.

    It follows MaxRL (arXiv 2602.02710). The mean is that of the tests' reward alone, since one
    with penalties could be negative, and would flip every sign. Where it is 0, nothing is divided.
    """

    scale_rewards: Literal["group", "none"] = field(default="group", init=False)

    def advantages(self, siblings: Sequence[Node]) -> Sequence[float]:
        """Each credit less their mean, over the mean reward of the tests."""
        mean = fmean(node.rewards.get(TESTS, max(node.reward, 0.0)) for node in siblings)
        divisor = mean + _MAXRL_EPSILON if mean > 0 else 1.0
        centred = advantages([node.credit for node in siblings], scale=False)
        return [value / divisor for value in centred]
