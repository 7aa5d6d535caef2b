"""Tasks, code extraction, scoring, feedback, and the reward server with its client."""

from .client import RemoteScorer
from .extraction import extract_code
from .loading import load_tasks
from .scorer import Scorer
from .tasks import Task
from .trl import trl_reward
from .verdict import Verdict

__all__ = ["RemoteScorer", "Scorer", "Task", "Verdict", "extract_code", "load_tasks", "trl_reward"]
