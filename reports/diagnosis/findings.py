"""The nouns of a diagnosis."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Evidence:
    """One answer to look at."""

    step: int
    tree: int  # its tree's line in the step's file, from 0
    node: str
    task_id: str

    @property
    def address(self) -> str:
        """What to put after the viewer's URL to open it."""
        return f"#{self.step}/{self.tree}/{self.node}"


@dataclass(frozen=True)
class Finding:
    """One fault of a run: how large it is, where to see it, and what to change."""

    kind: str  # one of `remedies.KINDS`
    title: str
    figure: float  # the number that decided it
    message: str  # a sentence with that figure
    remedy: str
    options: tuple[str, ...]  # those that the remedy names
    metric: str  # a curve in metrics.jsonl that shows it; empty if there is none
    steps: tuple[int, int]  # the first and the last that the figure covers
    examples: tuple[Evidence, ...]

    def to_json(self) -> dict[str, Any]:
        """Its fields, with each example's address."""
        examples = [asdict(example) | {"address": example.address} for example in self.examples]
        return asdict(self) | {"examples": examples}


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with a run, and the facts that hold for a healthy one too."""

    findings: list[Finding]  # the gravest first; empty for a healthy run
    steps: int
    nodes: int
    seconds: dict[str, float] = field(default_factory=dict)  # by phase, the longest first
    time_advice: str = ""  # how to shorten the longest phase
    tasks: int = 0  # that have been tried
    never_solved: list[str] = field(default_factory=list)  # ids, the most often drawn first
    always_solved: list[str] = field(default_factory=list)  # by every first answer
    problems: list[str] = field(default_factory=list)  # what could not be read

    def to_json(self) -> dict[str, Any]:
        """What `murphy diagnose --json` prints."""
        findings = [finding.to_json() for finding in self.findings]
        return {"format": 1, **vars(self), "findings": findings}


@dataclass(frozen=True)
class Symptom:
    """What a check has measured. With its kind's title and remedy, it becomes a `Finding`."""

    kind: str
    figure: float
    message: str
    steps: tuple[int, int]
    examples: tuple[Evidence, ...]
    metric: str = ""


def span(steps: tuple[int, int]) -> str:
    """Such as `steps 3 to 9`."""
    first, last = steps
    return f"step {first}" if first == last else f"steps {first} to {last}"
