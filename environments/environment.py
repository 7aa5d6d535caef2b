"""The protocol of an environment: what a model is asked, its tools, and how it is judged."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from ..common.calling import inline
from ..common.messages import Messages
from ..common.pieces import Piece
from ..tasks.task import Task
from .trial import Outcome, Trial

_T = TypeVar("_T")
MaybeAsync = _T | Awaitable[_T]
Tool = Callable[..., Any]


class Environment(Piece):
    """Decides what an attempt is. Subclass it and write `judge`.

    One object serves all attempts at once, so keep what belongs to one of them in `trial.state`.
    Each method that takes a trial may be `async`. If it is not, it runs in that attempt's own
    thread, as its tools do, and may take its time.

    Example:
        ```python
        class Reverse(Environment):
            def prompt(self, task):
                return f"Write this backwards: {task.metadata['word']}"

            def judge(self, trial):
                return Outcome(trial.made == trial.task.metadata["word"][::-1])
        ```
    """

    # Its own defaults for the templates that word the task and the feedback.
    wording: ClassVar[Mapping[str, str]] = {
        "task": "{{ prompt }}",
        "feedback": (
            "{{ feedback }}\n\n"
            "{% if reflection %}Your notes on what went wrong:\n{{ reflection }}\n\n{% endif %}"
            "Try again."
        ),
        "reflect": (
            "{{ feedback }}\n\nIn a few sentences, explain what went wrong and what to change."
        ),
        "hint": (
            "You have tried this before. {{ feedback }}\n\n"
            "{% if reflection %}Your notes on what went wrong:\n{{ reflection }}\n\n{% endif %}"
            "Try again."
        ),
        "teacher": (
            "{% if solution %}This answer is right:\n{{ solution }}\n\n{% endif %}"
            "{% if feedback %}An earlier answer was wrong. {{ feedback }}\n\n{% endif %}"
            "Now give a right one."
        ),
    }
    runs_tests: ClassVar[bool] = False  # it judges by a task's tests, so those are checked first
    needs_sandbox: ClassVar[bool] = False  # it runs code of its own with `trial.grading.scorer`

    def for_task(self, task: Task) -> "Environment":
        """The environment of this task. Override it to mix several in one run."""
        return self

    def objection(self, task: Task) -> str:
        """Why this task cannot be used here, such as a column that it lacks. Else empty."""
        return ""

    def prompt(self, task: Task) -> str | Messages:
        """The first messages, or the text of the user's. The template `task` words the last."""
        return task.messages

    @inline
    def start(self, trial: Trial) -> MaybeAsync[str | None]:
        """Set up an attempt. Text that it returns is appended to the prompt, as it is.

        By default a retry starts from the state in which its parent ended. If it is to be
        another problem, set `trial.parent` to None: it is then shown no earlier attempt.
        """
        trial.state = trial.parent and trial.parent.state
        return None

    @inline
    def tools(self, trial: Trial) -> MaybeAsync[Sequence[Tool]]:
        """The functions that the model may call. Each needs type hints and a docstring."""
        return ()

    @inline
    def extract(self, trial: Trial) -> MaybeAsync[str]:
        """What the attempt made. It is stored, shown in the viewer, and compared for repeats."""
        return (trial.answer or "").strip()

    def judge(self, trial: Trial) -> MaybeAsync[Outcome]:
        """Judge the attempt in full. This gives its reward, and counts in an evaluation."""
        raise NotImplementedError("write `judge`")

    @inline
    def judge_visible(self, trial: Trial) -> MaybeAsync[Outcome | None]:
        """Judge it by what a user could check without knowing the answer. None if nothing can be.

        An evaluation retries only what fails here. In training this gives a retry's feedback;
        where it is None, `judge` does.
        """
        return None

    def remind(self, failed: Trial, messages: Messages) -> str:
        """What a retry of `failed` must see, whatever its view shows, and `messages` lack.

        It is appended to the last of them. It is asked for each form of the prompt, so be quick.
        """
        return ""

    @inline
    def finish(self, trial: Trial) -> MaybeAsync[None]:
        """Free what `start` took. Retries of the attempt start after this."""
        return None
