"""The built-in task samplers and algorithms, by the names that the options take."""

from ...common.pieces import PieceKind
from .adaptive_order import AdaptiveOrder
from .algorithm import Algorithm
from .distillation import RepairDistillation, Sdpo
from .group_relative import Grpo, MaxRl, Murphy
from .supervised import Corrections, References, StoredAnswers
from .task_sampler import ShuffledOrder, TaskSampler

TASK_SAMPLERS = PieceKind(
    option="task_sampler",
    protocol=TaskSampler,
    members=("propose",),
    built_in={"shuffled": ShuffledOrder, "adaptive": AdaptiveOrder},
)
ALGORITHMS = PieceKind(
    option="algorithm",
    protocol=Algorithm,
    members=("examples",),
    built_in={
        "murphy": Murphy,
        "grpo": Grpo,
        "maxrl": MaxRl,
        "distill_repairs": RepairDistillation,
        "sdpo": Sdpo,
        "references": References,
        "corrections": Corrections,
        "stored_answers": StoredAnswers,
    },
)
