"""The nouns of an attempt, as its environment sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..common.calling import Caller
from ..common.messages import Messages
from ..rewards.feedback import DEFAULT_BUDGET
from ..rewards.informative.reward import Baseline
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..tasks.task import Task


@dataclass(frozen=True)
class Grading:
    """How this run, or this evaluation, has tests run and paid."""

    scorer: BaseScorer
    timeout: float | None = None  # seconds for one run of the tests; None: the scorer's
    feedback_budget: int = DEFAULT_BUDGET  # characters
    reward: str = "fraction"  # one of `rewards.informative.reward.REWARDS`
    baselines: Mapping[str, Baseline] = field(default_factory=dict)  # by the task's id
    fail_fast: bool = False
    all_visible: bool = False  # under `feedback: all`, where `judge` gives a retry its feedback


@dataclass(eq=False)
class Trial:
    """One attempt while it is under way. Every method of an environment is given it.

    Attributes:
        task: What is asked. `task.metadata` has the columns of its row.
        seed: This attempt's own. Draw from it, and a run can be repeated and resumed.
        grading: Has the `scorer`, which runs code in the sandbox.
        parent: The failed attempt that this one retries. None for a first answer.
        state: Yours to set. Siblings share their parent's, so copy it before you change it.
        prompt: The first messages, without earlier attempts and their feedback.
        messages: The model's turns, and the results of its tool calls.
        completion_ids: The tokens of those. Empty for a model behind an endpoint.
        answer: The last turn, without its reasoning. None if the reasoning never ended.
        truncated: Whether a limit ended the attempt.
        made: What `Environment.extract` took from it: code, a patch, a final answer.
    """

    task: Task
    seed: int
    grading: Grading
    parent: "Trial | None" = None
    state: Any = None
    prompt: Messages = field(default_factory=list)
    messages: Messages = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    answer: str | None = None
    truncated: bool = False
    made: str = ""
    call: Caller = field(default_factory=Caller, repr=False)  # runs its methods and its tools


@dataclass(frozen=True)
class Outcome:
    """How an attempt was judged.

    Attributes:
        solved: Whether it is right. Others are retried, and only this counts in a pass rate.
        reward: Left out, it is 1 if solved and otherwise 0. Reward functions add to it.
        feedback: What a retry is told.
        verdict: How it did on each test, if the task's tests judged it.

    Example:
        ```python
        Outcome(solved=False, reward=0.5, feedback="Two of the four rows are right.")
        ```
    """

    solved: bool
    reward: float | None = None
    feedback: str = ""
    verdict: Verdict | None = None
