"""Tasks: the named sets, the file formats, and finding overlaps between sets."""

from .loading import load_tasks
from .task import Task

__all__ = ["Task", "load_tasks"]
