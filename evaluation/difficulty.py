"""The difficulty that a set gives its tasks, in the set's own words."""

from collections.abc import Iterable

from ..tasks.task import Task

_COLUMNS = ("difficulty", "gpt_difficulty")  # the second is KodCode's
_EASIEST_FIRST = (
    *("introductory", "interview", "competition"),  # APPS
    *("easy", "medium", "medium_hard", "hard", "very_hard"),
)


def difficulty_of(task: Task) -> str:
    """In lower case. Empty where the set gives none."""
    given = (task.metadata.get(name) for name in _COLUMNS)
    level = next((value for value in given if value not in (None, "")), "")
    if isinstance(level, float) and level.is_integer():  # as a spreadsheet saves it
        level = int(level)
    return str(level).strip().lower()


def in_order(levels: Iterable[str]) -> list[str]:
    """The distinct levels: known words and numbers from the easiest up, and then the rest."""

    def place(level: str) -> tuple[int, int, str]:
        if level in _EASIEST_FIRST:
            return 0, _EASIEST_FIRST.index(level), level
        return (1, len(level), level) if level.isdecimal() else (2, 0, level)

    return sorted(set(levels) - {""}, key=place)
