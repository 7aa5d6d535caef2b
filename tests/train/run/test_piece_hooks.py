from collections import defaultdict

from accelerate import PartialState

from murphy.train.run.piece_hooks import PieceHooks


class Counting:
    def __init__(self):
        self.steps, self.seen, self.fixed = 0, defaultdict(int), 7

    def observe(self, trees):
        self.steps += 1
        self.seen[len(trees)] += 1


def test_a_piece_that_declares_no_state_is_resumed_with_what_it_changed():
    PartialState(cpu=True)
    first, second = Counting(), Counting()
    hooks = PieceHooks([("task_sampler", first)])
    hooks.observe([], seed=0)
    resumed = PieceHooks([("task_sampler", second)])
    resumed.restore(hooks.snapshot())
    for one in (hooks, resumed):
        one.observe([None], seed=0)
    assert vars(second) == vars(first) == {"steps": 2, "seen": {0: 1, 1: 1}, "fixed": 7}
