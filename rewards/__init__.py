"""From a reply to its code, verdict, reward and feedback, here or on a reward server."""

from ..tasks import Task, load_tasks
from .extraction import extract_code
from .scorer import Scorer
from .server.client import RemoteScorer
from .trl import trl_reward
from .verdict import Verdict

__all__ = ["RemoteScorer", "Scorer", "Task", "Verdict", "extract_code", "load_tasks", "trl_reward"]
