"""The nouns of an evaluation, and its folder: `eval.json` and `episodes.jsonl`."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..common.errors import InputError
from ..common.files import read_journal, read_text, write_json
from ..common.messages import Messages
from ..rewards.feedback import DEFAULT_BUDGET
from ..rollout.model import Sampling

FORMAT = 1
MANIFEST = "eval.json"
EPISODES = "episodes.jsonl"
REPLACED = "replaced.jsonl"  # episodes that were redone, since their verdicts had changed
CONTROL_TEMPERATURE = 0.6  # where an evaluation cannot be greedy, and none is given

FeedbackMode = Literal["visible", "self", "all", "resample"]
ProtocolName = Literal["murphy", "official"]


@dataclass(frozen=True)
class EvalSettings:
    """Everything besides the model and the tasks that moves a score."""

    iterations: int = 3
    feedback: FeedbackMode = "visible"
    reflect: bool = False
    repeats: int = 1
    temperature: float = 0.0
    top_p: float = 1.0
    thinking: bool = False
    max_completion_length: int = 1280
    max_context_length: int | None = None  # None: the model's own
    prompt_style: str = "instruct"
    timeout: float = 241.0
    templates: str = "default"  # or a digest of the user's own
    retry_view: str = "dialogue"  # a built-in's name, or a description of the user's own
    response_prefix: str = ""
    feedback_budget: int = DEFAULT_BUDGET  # characters
    protocol: ProtocolName = "murphy"  # `official`: asked as the tasks' own benchmark asks
    stop: tuple[str, ...] = ()  # under `official`, texts that end an answer

    def __post_init__(self) -> None:
        object.__setattr__(self, "stop", tuple(filter(None, self.stop)))  # JSON gives a list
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
        )

    def _problems(self) -> Iterator[str]:
        greedy, blind = self.temperature == 0, self.retry_view == "blind"
        if min(self.iterations, self.repeats, self.max_completion_length) < 1:
            yield "iterations, repeats and max_completion_length must be at least 1"
        if not 0 <= self.temperature < math.inf:
            yield f"temperature must be 0 or more, not {self.temperature}"
        if not 0 < self.top_p <= 1:
            yield f"top_p must be above 0 and at most 1, not {self.top_p}"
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
    """One answer, judged on the whole suite."""

    status: str
    reason: str
    passed: int
    total: int
    hidden_solved: bool | None = (
        None  # on the tests that the model was never shown; None when it saw them all
    )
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
    """One pass of the refinement loop over one task."""

    task_id: str
    repeat: int
    attempts: list[Attempt]
    domains: list[str] = field(default_factory=list)
    prompt: str = ""  # the task's text; release 0.1 did not keep it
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
    licenses: dict[str, str] = field(
        default_factory=dict
    )  # model or training set: the licence on its card

    tests_digest: str | None = None  # of the tests alone. Release 0.1 kept that as `task_digest`.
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
        try:
            return cls(**{**fields, "protocol": EvalSettings(**fields["protocol"])})
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{folder / MANIFEST}: not an evaluation's manifest ({error})"
            ) from None


def read_episodes(folder: Path) -> list[Episode]:
    """The episodes that an evaluation has finished so far."""
    try:
        return [Episode.from_json(row) for row in read_journal(folder / EPISODES)]
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / EPISODES}: a row is not an episode ({error})") from None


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
