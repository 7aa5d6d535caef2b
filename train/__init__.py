"""The trainer, its options, and all that it takes to write a piece of one's own."""

from ..common.pieces import Piece, PieceError
from ..environments import Answer, Code, Edit, Environment, Outcome, Trial
from ..rollout.allocation import Allocation, DistinctFailures, FixedWidths
from ..rollout.prompts import Turn
from ..rollout.retry_views import RetryView
from ..rollout.tree import Node, Tree
from ..tasks import Task
from .algorithms.adaptive_order import AdaptiveOrder
from .algorithms.algorithm import Algorithm
from .algorithms.distillation import RepairDistillation, Sdpo
from .algorithms.example import Example
from .algorithms.group_relative import Grpo, MaxRl, Murphy
from .algorithms.loss import Loss, Tokens
from .algorithms.losses import CispoLoss, DapoLoss, DrGrpoLoss, GrpoLoss, LikelihoodLoss
from .algorithms.task_sampler import Draw, ShuffledOrder, TaskSampler
from .config import MurphyConfig
from .trainer import MurphyTrainer

__all__ = [
    "AdaptiveOrder",
    "Algorithm",
    "Allocation",
    "Answer",
    "CispoLoss",
    "Code",
    "DapoLoss",
    "DistinctFailures",
    "DrGrpoLoss",
    "Draw",
    "Edit",
    "Environment",
    "Example",
    "FixedWidths",
    "Grpo",
    "GrpoLoss",
    "LikelihoodLoss",
    "Loss",
    "MaxRl",
    "Murphy",
    "MurphyConfig",
    "MurphyTrainer",
    "Node",
    "Outcome",
    "Piece",
    "PieceError",
    "RepairDistillation",
    "RetryView",
    "Sdpo",
    "ShuffledOrder",
    "Task",
    "TaskSampler",
    "Tokens",
    "Tree",
    "Trial",
    "Turn",
]
