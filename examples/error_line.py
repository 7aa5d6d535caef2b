"""A retry view: show nothing but the line that names the error."""

import re
from collections.abc import Sequence
from dataclasses import replace

from murphy.train import RetryView, Task, Turn

_ERROR = re.compile(r"^\w*(Error|Exception)\b.*", re.MULTILINE)


class ErrorLine(RetryView):
    """The retry sees the task and one line of the latest feedback, and not its own code."""

    def show(self, task: Task, history: Sequence[Turn]) -> list[Turn]:
        """Feedback that names no exception gives its last line."""
        latest = history[-1]
        error = _ERROR.search(latest.feedback)
        line = error[0] if error else latest.feedback.strip().rpartition("\n")[2]
        return [replace(latest, feedback=line, shows_answer=False)]
