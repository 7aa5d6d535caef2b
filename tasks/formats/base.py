"""What a format is, and the columns that several formats share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ...common.errors import InputError
from ...common.records import Record
from ..task import Task

PROMPT = ("prompt", "question", "content", "text", "problem", "description")
REFERENCE = ("reference", "solution", "canonical_solution", "code")
PUBLIC = ("public_tests", "public")


class UnusableTests(InputError):
    """A row has no tests, or one that is malformed, could never fail or would not run."""


@dataclass(frozen=True)
class Format:
    """One way to lay a task out in columns."""

    name: str
    # As published. A row that fits no format is pointed to the one with most of its columns.
    columns: tuple[str, ...]
    fits: Callable[[Record], bool]
    read: Callable[[Record], Task]
    # The columns that `read` turns into the task. The others become its metadata.
    consumed: tuple[str, ...]
    # Columns of tests that the set's own evaluation does not run, with the reason to tell the user.
    not_run: Mapping[str, str] = field(default_factory=dict)
    id_columns: tuple[str, ...] = ()  # besides task_id, question_id and id
    # What becomes of a row with unusable tests. Users can mend their own rows, but not a
    # publisher's; and a benchmark's tests must stay as they are for its scores to compare.
    # A marked task loads, with its `flaw`, and training leaves it out.
    on_flaw: Literal["refuse", "leave_out", "mark", "trust"] = "refuse"


def has(record: Record, *names: str) -> bool:
    """Whether the record has all these columns, filled or not."""
    return all(name in record.fields for name in names)


def has_any(record: Record, *names: str) -> bool:
    """Whether the record has one of these columns, filled or not."""
    return any(name in record.fields for name in names)


def completion_prompt(code: str) -> str:
    """The prompt of a task that is given as code to continue."""
    return f"Complete this code:\n```python\n{code.strip()}\n```"
