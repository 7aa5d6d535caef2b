"""An algorithm: compare each answer with the mean reward of its other siblings, as RLOO does."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from murphy.train import Algorithm, Example, Tree


class LeaveOneOut(Algorithm):
    """An answer's own reward is no part of its baseline, so the gradient is unbiased."""

    def examples(self, trees: Sequence[Tree]) -> Iterator[Example]:
        """One example for each answer that has a reward."""
        for tree in trees:
            for group in tree.groups().values():
                siblings = [node for node in group if not node.missing]
                for node in siblings:
                    gaps = [node.reward - other.reward for other in siblings if other is not node]
                    node.credit = node.reward
                    node.advantage = fmean(gaps) if gaps else 0.0
                    yield Example.from_node(node)
