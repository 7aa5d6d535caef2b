"""An allocation: retry only the failure that came closest."""

from collections.abc import Sequence

from murphy.train import Allocation, Node, Tree


class BestFailure(Allocation):
    """In each turn, the failure with the highest reward gets that turn's width of retries."""

    @property
    def budget(self) -> int:
        """One group a turn."""
        return sum(self.num_generations)

    def children(self, tree: Tree, failures: Sequence[Node]) -> list[int]:
        """Called once a turn, when all of its verdicts are in."""
        best = max(failures, key=lambda node: node.reward)
        return [self.num_generations[node.turn] if node is best else 0 for node in failures]
