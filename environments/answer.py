"""The environment `answer`: the model gives a final answer, and math-verify judges it."""

import asyncio
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ClassVar

from ..common.calling import inline
from ..common.errors import MurphyError
from ..tasks.final_answers import final_answers
from ..tasks.task import Task
from . import answer_checker
from .environment import Environment
from .trial import Outcome, Trial

_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_MAX_CHECKERS = 4
_MAX_ANSWER = 1000  # characters
_HOW_TO_ANSWER = r"Put your final answer in \boxed{}."


class Answer(Environment):
    """The model ends its reply with one final answer, which must equal the task's `reference`.

    Example:
        ```python
        rows = [{"problem": "What is 6 times 7?", "answer": "42"}]
        MurphyTrainer(model, MurphyConfig(environment="answer"), train_dataset=rows)
        ```
    """

    wording: ClassVar[Mapping[str, str]] = {
        **Environment.wording,
        "task": (
            "{{ prompt }}"
            "{% if 'boxed' not in prompt and '####' not in prompt and '<answer>' not in prompt %}"
            f"\n\n{_HOW_TO_ANSWER}"
            "{% endif %}"
        ),
    }

    def objection(self, task: Task) -> str:
        """It needs a question, and an answer that math-verify can read."""
        if task.suite.names:
            return "it has tests, and no final answer"
        if not task.prompt.strip():
            return "it has no question"
        if not task.reference:
            return "it has no answer"
        if not _is_readable(task.reference):
            return f"math-verify cannot read its answer, {task.reference!r:.80}"
        return ""

    @inline
    def extract(self, trial: Trial) -> str:
        """The final answer. Empty if the reply has none, or several."""
        answers = final_answers(trial.answer or "")
        return answers[0] if len(answers) == 1 else ""

    async def judge(self, trial: Trial) -> Outcome:
        """Compare it with the right one, which the feedback never holds."""
        if refusal := self.judge_visible(trial):
            return refusal
        expected, given = trial.task.reference, trial.made
        if given == expected or (_INTEGER.fullmatch(expected) and _INTEGER.fullmatch(given)):
            is_right = given == expected
        else:
            is_right = await asyncio.wrap_future(_CHECKERS.compare(expected, given))
        return Outcome(is_right, feedback="" if is_right else "Your final answer is wrong.")

    @inline
    def judge_visible(self, trial: Trial) -> Outcome | None:
        """Fail a reply without one final answer. Whether that is right, no user could see."""
        if trial.answer is None:
            problem = "Your reasoning never ended, so you gave no final answer."
        elif len(trial.made) > _MAX_ANSWER:
            problem = "Your final answer is too long."
        elif trial.made:
            return None
        elif final_answers(trial.answer):
            problem = "You gave several final answers; give just one."
        else:
            problem = "You gave no final answer."
        return Outcome(False, feedback=f"{problem} {_HOW_TO_ANSWER}")


class _Checkers:
    """A few processes of `answer_checker`. Each is started when needed, and has its own thread."""

    def __init__(self) -> None:
        count = min(_MAX_CHECKERS, os.cpu_count() or 1)
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="murphy-answer")
        self._own = threading.local()

    def compare(self, expected: str, given: str | None) -> Future[bool]:
        """The result of `answer_checker.is_same`. False if that runs out of time."""
        return self._threads.submit(self._ask, json.dumps([expected, given]))

    def _ask(self, request: str) -> bool:
        process = getattr(self._own, "process", None)
        if process is None or process.poll() is not None:
            process = self._own.process = self._start()
        assert process.stdin and process.stdout

        with contextlib.suppress(BrokenPipeError):  # its exit status says why
            process.stdin.write(request + "\n")
            process.stdin.flush()
        if reply := process.stdout.readline():
            return json.loads(reply)

        process.communicate()
        # A formula can use up the time, or the stack. Any other end is no fault of the model's.
        if -process.returncode in (signal.SIGPROF, signal.SIGSEGV, signal.SIGABRT):
            return False
        raise MurphyError(f"math-verify's process ended with status {process.returncode}")

    def _start(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", answer_checker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C is for the run, which may want to finish its step
        )


_CHECKERS = _Checkers()


@functools.cache
def _is_readable(answer: str) -> bool:
    if len(answer) > _MAX_ANSWER:
        return False
    return bool(_INTEGER.fullmatch(answer)) or _CHECKERS.compare(answer, None).result()
