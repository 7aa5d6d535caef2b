"""The built-in task samplers and algorithms, by the names that the options take."""

from ...common.pieces import PieceKind
from .algorithm import Algorithm
from .group_relative import Grpo, Murphy
from .task_sampler import ShuffledOrder, TaskSampler

TASK_SAMPLERS = PieceKind(
    option="task_sampler",
    protocol=TaskSampler,
    members=("propose",),
    built_in={"shuffled": ShuffledOrder},
)
ALGORITHMS = PieceKind(
    option="algorithm",
    protocol=Algorithm,
    members=("examples",),
    built_in={"murphy": Murphy, "grpo": Grpo},
)
