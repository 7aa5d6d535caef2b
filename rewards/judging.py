"""How the answers to one task are judged: sealed or shared. `decisions.py` decides that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from ..common.errors import InputError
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
        judge, handles = stored.get("judge", "shared"), stored.get("handles")
        if judge not in get_args(Judge):
            raise InputError(f"a task's stored judge must be sealed or shared, not {judge!r}")
        return cls(judge, None if handles is None else tuple(handles), stored.get("why", ""))
