"""Ends a run whose answers get no reward, since it would train nothing and seem to end well."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...common.errors import InputError
from ...rollout.tree import Tree

MAX_TREES = 16  # in a row without any reward. Fewer may be tasks that a reward function declines.


@dataclass
class MissingWatch:
    """Counts the trees without any answer that has a reward. All ranks see the same trees."""

    last_rollout: int  # the run samples no more after the rollout for this step or a later one
    samples: bool = True  # a warm start may not
    has_rewards: bool = False  # whether any answer of the run has had one
    _in_a_row: int = 0

    def check(self, trees: Sequence[Tree], step: int) -> None:
        """Raise after `MAX_TREES` such trees, or if the run is about to end with no others."""
        nodes = [node for tree in trees for node in tree.nodes]
        if not (self.samples and trees):
            return
        if not all(node.missing for node in nodes):
            self.has_rewards, self._in_a_row = True, 0
            return
        self._in_a_row += len(trees)
        if not self.has_rewards and (self._in_a_row >= MAX_TREES or step >= self.last_rollout):
            which = "so far"
        elif self._in_a_row >= MAX_TREES:
            which = f"of the last {self._in_a_row} trees"
        else:
            return
        if not nodes:
            raise InputError(
                f"no attempt {which} could be made: with the environment's tools and its own text, "
                "the prompt leaves less than max_completion_length of the context"
            )
        raise InputError(
            f"every answer {which} is missing its reward, so nothing is learned: "
            f"{nodes[0].why_missing}"
        )
