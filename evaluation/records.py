"""The nouns of an evaluation, and its folder: `eval.json` and `episodes.jsonl`."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveInt

from ..common.errors import InputError, parsing
from ..common.files import read_journal, read_text, write_json
from ..common.messages import Messages
from ..common.options import Share, declared_options, option, same_as
from ..models.chat_format import read_prefix
from ..rewards.feedback import DEFAULT_BUDGET
from ..rewards.options import ScorerOptions
from ..rollout.model import DEFAULT_MAX_TOOL_CALLS, Sampling

FORMAT = 1
MANIFEST = "eval.json"
EPISODES = "episodes.jsonl"
REPLACED = "replaced.jsonl"  # episodes that were redone, since their verdicts had changed
CONTROL_TEMPERATURE = 0.6  # where an evaluation cannot be greedy, and none is given

FeedbackMode = Literal["visible", "self", "all", "resample"]
ProtocolName = Literal["murphy", "official"]
_Typed = Annotated[str, AfterValidator(read_prefix)]  # text in which a typed \n ends a line


def view_for(feedback: str | None, view: Any) -> Any:
    """The retry view that is asked for, if any. The feedback `resample` asks for `blind`."""
    if feedback != "resample":
        return view
    if str(view).lower() == "dialogue":  # `EvalSettings` would take that for its own default
        raise InputError("feedback `resample` shows a retry nothing, but the view is dialogue")
    return view or "blind"


@dataclass(frozen=True)
class EvalSettings:
    """Everything besides the model and the tasks that moves a score.

    The fields are the flags of `murphy eval`. A wrong value raises `InputError`.

    Example:
        EvalSettings(iterations=5, repeats=3, temperature=0.6)
    """

    iterations: PositiveInt = option(3, "Attempts at most.")
    feedback: FeedbackMode = option("visible", "Which tests guide a retry.")
    reflect: bool = option(False, "Reflect in words before each retry.")
    repeats: PositiveInt = option(1, "Episodes a task.")
    temperature: NonNegativeFloat = option(
        0.0, f"Default: greedy, or {CONTROL_TEMPERATURE} with repeats or blind retries."
    )
    top_p: Share = option(1.0, "Nucleus of sampling.")
    thinking: bool = option(False, "The chat template's thinking mode.")
    max_completion_length: PositiveInt = option(1280, "Tokens an answer.")
    max_context_length: PositiveInt | None = option(
        None, "Prompt plus answer. Default: the model's own."
    )
    prompt_style: Literal["instruct", "complete"] = option("instruct", "BigCodeBench's prompts.")
    timeout: float = same_as(ScorerOptions, "timeout")
    # Users give these two, `environment` and `tools` as code or a file. Here they are digests.
    templates: str = option("default", "Prompt and feedback templates, in YAML. Default: ours.")
    retry_view: str = option(
        "dialogue",
        "What a retry sees: `dialogue`, `latest`, `feedback`, `blind` or your own.",
    )
    response_prefix: _Typed = option(
        "",
        "Begins every reply, without loss. If it opens a code block, the fence ends the reply.",
    )
    feedback_budget: PositiveInt = option(DEFAULT_BUDGET, "Characters of feedback at most.")
    protocol: ProtocolName = option(
        "murphy", "`official`: each benchmark's own prompt, prefill, stop rule and length."
    )
    stop: tuple[_Typed, ...] = option((), "Under `official`, what ends an answer; '' for nothing.")
    environment: str = option(
        "auto",
        "What an attempt is: `code`, `edit`, `answer` or your own. Default: each task's own.",
    )
    tools: tuple[str, ...] = option(
        (), "Functions that the model may call, each as `file.py:name`; '' for none."
    )
    max_tool_calls: PositiveInt = option(
        DEFAULT_MAX_TOOL_CALLS, "Tool calls in one attempt at most, with those that fail."
    )

    @classmethod
    def chosen(cls, **given: Any) -> "EvalSettings":
        """The same, but it samples where greedy answers would all be alike."""
        if given.get("repeats", 1) > 1 or given.get("retry_view") == "blind":
            given.setdefault("temperature", CONTROL_TEMPERATURE)
        return cls(**given)

    def __post_init__(self) -> None:
        for name, item in declared_options(EvalSettings).items():
            object.__setattr__(self, name, item.read(getattr(self, name)))
        object.__setattr__(self, "stop", tuple(filter(None, self.stop)))
        # `resample` is another name for the view `blind` with the visible tests.
        if self.feedback == "resample" and self.retry_view == "dialogue":
            object.__setattr__(self, "retry_view", "blind")
        if self.feedback == "visible" and self.retry_view == "blind":
            object.__setattr__(self, "feedback", "resample")
        if problem := next(self._problems(), None):
            raise InputError(problem)

    @property
    def sampling(self) -> Sampling:
        """How the model is sampled."""
        return Sampling(
            max_tokens=self.max_completion_length,
            temperature=self.temperature,
            top_p=self.top_p,
            thinking=self.thinking,
            response_prefix=self.response_prefix,
            official_stops=self.stop if self.protocol == "official" else None,
            answers_long_prompts=True,
            max_tool_calls=self.max_tool_calls,
        )

    def _problems(self) -> Iterator[str]:
        greedy, blind = self.temperature == 0, self.retry_view == "blind"
        if greedy and self.repeats > 1:
            yield "repeats above 1 need a temperature above 0, or all would be the same"
        if self.feedback == "resample" and not blind:
            yield f"feedback `resample` shows a retry nothing, but the view is {self.retry_view}"
        if greedy and blind:
            yield "blind retries (`resample`) need a temperature above 0, or all would be the same"
        if self.reflect and blind:
            yield "reflect needs feedback to reflect on, and blind retries (`resample`) get none"
        if self.stop and self.protocol != "official":
            yield "stop replaces a benchmark's own stop rule, so it needs --protocol official"
        if self.protocol == "official" and self.thinking and self.response_prefix:
            yield "under the official protocol, a response_prefix leaves no room for thinking"


@dataclass
class Attempt:
    """One answer, judged on the whole suite.

    Attributes:
        status: `pass`, `fail` or `timeout`.
        reason: Why, such as `wrong_answer` or `syntax_error`.
        passed: How many of its `total` tests it passed. Both are 0 where no tests judge.
        response: The model's last turn.
        code: What was judged: code, or what else the environment took from the attempt.
        feedback: What the model was told afterwards.
    """

    status: str
    reason: str
    passed: int
    total: int
    # On the tests that the model was never shown; None when it saw them all.
    hidden_solved: bool | None = None
    response: str = ""
    code: str = ""
    feedback: str = ""  # what the model was told afterwards
    reflection: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0  # with the reflection and the tests that it wrote for itself
    judge: str = "shared"  # how its verdict was reached
    repeated: bool = False  # its code is that of an earlier attempt, but for layout
    reward: float | None = None  # only where no tests judge it
    # If it called tools: the model's turns and the tools' results. `response` is the last turn.
    messages: Messages = field(default_factory=list)
    tool_calls: int = 0
    tool_errors: int = 0

    @property
    def solved(self) -> bool:
        """Whether it passed the whole suite."""
        return self.status == "pass"


@dataclass
class Episode:
    """One pass of the refinement loop over one task.

    Attributes:
        repeat: Which of the task's episodes it is, from 0.
        attempts: In order. They end with the first that passed what it could see.
    """

    task_id: str
    repeat: int
    attempts: list[Attempt]
    domains: list[str] = field(default_factory=list)
    prompt: str = ""  # the task's text; older evaluations lack it
    difficulty: str = ""  # where the set has one

    def at(self, iteration: int) -> Attempt:
        """The attempt that counts at Iter-k: the latest of the first k."""
        return self.attempts[:iteration][-1]

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Episode":
        """Read a row of episodes.jsonl."""
        return cls(**{**row, "attempts": [Attempt(**attempt) for attempt in row["attempts"]]})


@dataclass
class Manifest:
    """What was evaluated, on what, and how: the content of eval.json."""

    name: str
    model: str
    tasks: str  # as the user named them
    task_ids: list[str]
    task_digest: str  # of the tasks' prompts and tests
    protocol: EvalSettings
    seed: int = 0  # of sampling
    method: str | None = None  # evaluations of one method differ only in `train_seed`
    train_seed: int | None = None
    backbone: str | None = None  # the model that training started from
    run: str | None = None  # the training run's folder, relative to this one
    weights: str | None = None  # tells apart two checkpoints that stood at one path
    unusable: dict[str, str] = field(default_factory=dict)  # task id: why its verdicts mean little
    # For the model and each training set, the licence on its card.
    licenses: dict[str, str] = field(default_factory=dict)

    tests_digest: str | None = None  # of the tests alone. If None, that is `task_digest`.
    revision: str | None = None  # of a hub model
    judge: str = "auto"
    judgings: dict[str, dict[str, Any]] = field(default_factory=dict)  # how each task is judged

    # These four are None where they are not known, as for a model behind an endpoint.
    sampler: str | None = None  # `transformers` or `vLLM`
    dtype: str | None = None  # that it computes in
    model_files: str | None = None  # a digest of its config, its tokenizer and an adapter's base
    runtime: str | None = None  # the scorer's fingerprint: Python, libraries, limits and rules

    def save(self, folder: Path) -> None:
        """Write eval.json."""
        write_json(folder / MANIFEST, {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        """Read eval.json."""
        fields = read_versioned(folder / MANIFEST)
        with parsing(folder / MANIFEST, "not an evaluation's manifest", KeyError, TypeError):
            return cls(**{**fields, "protocol": EvalSettings(**fields["protocol"])})


def read_episodes(folder: Path) -> list[Episode]:
    """The episodes that an evaluation has finished so far.

    Args:
        folder: The `--out` of `murphy eval`, or one of a run's `evaluations`.

    Example:
        ```python
        episodes = read_episodes(Path("evals/murphy"))
        repaired = [one for one in episodes if one.at(3).solved and not one.at(1).solved]
        ```
    """
    with parsing(folder / EPISODES, "a row is not an episode", KeyError, TypeError):
        return [Episode.from_json(row) for row in read_journal(folder / EPISODES)]


def read_versioned(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    """Read a manifest of ours, less its `format`."""
    try:
        fields = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path}: format {version!r}, but this murphy-rl reads up to format {newest}; "
            "upgrade murphy-rl"
        )
    return fields
