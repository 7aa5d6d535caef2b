"""How the answers to one task are judged: sealed or shared. `decisions.py` decides that."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic.dataclasses import dataclass

from ..common.options import validated
from ..sandbox.job import Judge

JUDGES = ("auto", *get_args(Judge))


@dataclass(frozen=True)
class Judging:
    """How every answer to one task is judged. `dataclasses.asdict` gives its stored form."""

    judge: Judge = "shared"
    handles: tuple[str, ...] | None = None  # see `Job.handles`
    why: str = ""  # why `auto` did not seal the task

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Judging":
        """Read the stored form back."""
        return validated(cls, stored, "a task's stored decision")
