"""Retry views: what a retry's prompt holds of the attempts before it."""

from collections.abc import Sequence
from dataclasses import replace

from ..common.pieces import Piece, PieceError, PieceKind, blaming, describe
from ..common.user_code import code_digest
from ..tasks.task import Task
from .prompts import Turn


class RetryView(Piece):
    """Decides what a retry sees, in training and in evaluation. Subclass it and write `show`.

    Example:
        ```python
        class FirstLine(RetryView):
            def show(self, task, history):
                last = history[-1]
                return [dataclasses.replace(last, feedback=last.feedback.splitlines()[0])]
        ```
    """

    def show(self, task: Task, history: Sequence[Turn]) -> Sequence[Turn]:
        """The turns to put after the task, given the failed attempts on the path, oldest first.

        Return any of them, changed or not. The templates then word them, and trim them to fit.
        """
        raise NotImplementedError("write `show`")


class Dialogue(RetryView):
    """Every earlier attempt with its feedback, as a conversation."""

    def show(self, task: Task, history: Sequence[Turn]) -> Sequence[Turn]:
        """All of the history."""
        return history


class Latest(RetryView):
    """Only the attempt that is being retried, with its feedback."""

    def show(self, task: Task, history: Sequence[Turn]) -> Sequence[Turn]:
        """The last turn."""
        return history[-1:]


class FeedbackAlone(RetryView):
    """The latest feedback without the answer, which a small model would only write again."""

    def show(self, task: Task, history: Sequence[Turn]) -> Sequence[Turn]:
        """The last turn, with its answer hidden."""
        return [replace(history[-1], shows_answer=False)]


class Blind(RetryView):
    """Nothing: a retry is one more answer to the bare task. It is the control for the others."""

    def show(self, task: Task, history: Sequence[Turn]) -> Sequence[Turn]:
        """No turn."""
        return []


RETRY_VIEWS = PieceKind(
    option="retry_view",
    protocol=RetryView,
    members=("show",),
    built_in={"dialogue": Dialogue, "latest": Latest, "feedback": FeedbackAlone, "blind": Blind},
)


def view_name(view: RetryView) -> str:
    """What an evaluation records of a view: a built-in's name, or its class and its code."""
    for name, kind in RETRY_VIEWS.built_in.items():
        if type(view) is kind:
            return name
    return f"{describe(view)} {short_digest(view)}"


def short_digest(thing: object) -> str:
    """Of the code of a user's piece or tool, to follow its name."""
    own, plus, modules = code_digest(thing).partition("+")  # and the user's other modules
    return f"{own[:8]}{plus}{modules[:8]}"


def checked_turns(view: RetryView, task: Task, history: Sequence[Turn]) -> list[Turn]:
    """Ask the view, unless this is a first answer, and refuse anything but turns of text."""
    if not history:
        return []
    with blaming(RETRY_VIEWS.option, view):
        turns = view.show(task, tuple(history))
    if not isinstance(turns, list | tuple) or not all(map(_is_turn, turns)):
        problem = f"returned {turns!r:.80} on {task.task_id}; expected a list of Turn, holding text"
        raise PieceError.of(RETRY_VIEWS.option, view, problem)
    return list(turns)


def _is_turn(turn: object) -> bool:
    if not isinstance(turn, Turn):
        return False
    return all(isinstance(text, str) for text in (turn.answer, turn.code, turn.feedback))
