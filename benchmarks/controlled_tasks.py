"""A family of tasks whose answer is `return CONSTANT OPERATOR x`, and a careless teacher for it.

Half of the prompts state the constant. The others leave it out, and then only the public test's
failure shows it, because that test calls `f` where it returns the constant itself.
Returning the shown value fails the other tests.
"""

import operator
import random
from dataclasses import dataclass
from typing import Any

CONSTANTS = range(10, 40)
# Each operator's words, its function, and the argument for which the result is the constant.
OPERATORS = {
    "+": ("plus", operator.add, 0),
    "-": ("minus", operator.sub, 0),
    "^": ("xor", operator.xor, 0),
    "*": ("times", operator.mul, 1),
    "//": ("floor-divided by", operator.floordiv, 1),
    "**": ("to the power of", operator.pow, 1),
}
# Pairs of constant and operator; no two splits share one.
SPLITS = {"train": 110, "validation": 20, "test": 50}
_HIDDEN_ARGUMENTS = (2, 3, 5)
# How often the teacher is right. Its usual repair is to hard-code the shown case, which training
# has to undo.
_RIGHT_OPERATOR, _RIGHT_CONSTANT = 0.4, 0.4
_REPAIRS = {"reads the message": 0.3, "hard-codes": 0.4, "guesses again": 0.3}


@dataclass(frozen=True)
class Puzzle:
    """A request for `CONSTANT OPERATOR x`, whose prompt may keep the constant secret."""

    constant: int
    symbol: str
    stated: bool
    split: str

    @property
    def task_id(self) -> str:
        """Such as `3 plus x, secret`."""
        kind = "stated" if self.stated else "secret"
        return f"{self.constant} {OPERATORS[self.symbol][0]} x, {kind}"

    def row(self) -> dict[str, Any]:
        """The puzzle as a row of a task file."""
        words, function, revealing = OPERATORS[self.symbol]
        arguments = (revealing, *_HIDDEN_ARGUMENTS)
        constant = self.constant if self.stated else "a secret number"
        return {
            "task_id": self.task_id,
            "split": self.split,
            "prompt": f"Write f(x), which returns {constant} {words} x.",
            "entry_point": "f",
            "solution": _code(f"{self.constant} {self.symbol} x"),
            "test": "\n".join(f"assert f({x}) == {function(self.constant, x)}" for x in arguments),
            "public_tests": ["test_1"],
            "domains": ["constant stated" if self.stated else "constant secret"],
        }

    def first_answer(self, rng: random.Random) -> str:
        """The careless teacher's first try."""
        knows = self.stated and rng.random() < _RIGHT_CONSTANT
        return self._answer(self.constant if knows else rng.choice(CONSTANTS), rng)

    def repair(self, rng: random.Random) -> str:
        """The careless teacher's second try."""
        match rng.choices(list(_REPAIRS), list(_REPAIRS.values()))[0]:
            case "reads the message":
                return self._answer(self.constant, rng)
            case "hard-codes":
                return _code(str(self.constant))
        return self._answer(rng.choice(CONSTANTS), rng)

    def _answer(self, constant: int, rng: random.Random) -> str:
        symbol = self.symbol if rng.random() < _RIGHT_OPERATOR else rng.choice(list(OPERATORS))
        return _code(f"{constant} {symbol} x")


def puzzles() -> list[Puzzle]:
    """Every puzzle. A pair of constant and operator is in one split only."""
    pairs = [(constant, symbol) for constant in CONSTANTS for symbol in OPERATORS]
    random.Random(0).shuffle(pairs)
    splits = [split for split, count in SPLITS.items() for _ in range(count)]
    return [
        Puzzle(*pair, stated, split)
        for pair, split in zip(pairs, splits, strict=True)
        for stated in (True, False)
    ]


def _code(expression: str) -> str:
    return f"def f(x):\n    return {expression}"
