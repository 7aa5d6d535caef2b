"""The nouns of a rollout: a tree of attempts at one task."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from ..tasks.task import Task


@dataclass
class Node:
    """One sampled answer and what became of it."""

    id: str  # the path from the root: "2" is the third first answer, "2.0" its first retry
    prompt_ids: list[int] = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    sampler_logprobs: list[float] = field(default_factory=list)
    truncated: bool = False  # the length limit ended it
    response: str = ""
    code: str = ""
    status: str = "fail"
    reason: str = ""
    passed: int = 0
    total: int = 0
    unseen_passed: int = 0  # over the tests whose values no prompt on its path has shown
    unseen_total: int = 0
    feedback: str = ""  # what its children may be told
    reward: float = 0.0  # the tests' reward, plus the weighted reward functions, less `penalty`
    credit: float = 0.0
    advantage: float = 0.0
    pruned: bool = False
    did_not_fit: bool = False  # it failed, but the prompt for its retries overran the context
    rewards: dict[str, float] = field(default_factory=dict)  # `tests`, and each function's own
    missing: bool = False  # no reward could be given, so it counts nowhere
    judge: str = ""  # how its verdict was reached: `sealed` or `shared`
    version: int | None = None  # the step whose weights sampled it
    penalty: float = 0.0  # for its length, and for repeating
    repeated: bool = False  # its code is that of an attempt on its path, but for layout
    failure_kind: str = ""  # equal for answers that fail the same tests in the same way

    @property
    def parent(self) -> str:
        """The parent's id; empty for a first answer."""
        return self.id.rpartition(".")[0]

    @property
    def turn(self) -> int:
        """1 for a first answer, 2 for its retries, and so on."""
        return self.id.count(".") + 1

    @property
    def solved(self) -> bool:
        """Whether it passed every test. Reward functions have no say in that."""
        return self.status == "pass"


@dataclass
class Tree:
    """All the attempts that one step made at one task."""

    task_id: str
    turns: int  # the depth that was allowed, whether or not it was reached
    nodes: list[Node] = field(default_factory=list)  # parents come before their children
    step: int = 0
    prompt: str = ""  # the task as the model read it
    accepted: bool = True  # False if the task sampler left it out of the update
    task: Task | None = field(default=None, compare=False, repr=False)  # in training; not stored

    def groups(self) -> dict[str, list[Node]]:
        """Siblings, by their parent's id."""
        groups: dict[str, list[Node]] = {}
        for node in self.nodes:
            groups.setdefault(node.parent, []).append(node)
        return groups

    def first_answers(self) -> list[Node]:
        """The answers to the bare task that have a reward."""
        return [node for node in self.nodes if node.turn == 1 and not node.missing]

    def kept(self) -> Iterator[Node]:
        """The nodes that may be trained: they have a reward, and are not pruned."""
        return (node for node in self.nodes if not (node.pruned or node.missing))

    def to_json(self) -> dict[str, Any]:
        """Siblings share a prompt, so it is stored once, under their parent's id."""
        nodes = [_fields_of(node, but="prompt_ids") for node in self.nodes]
        prompts = {parent: group[0].prompt_ids for parent, group in self.groups().items()}
        return {**_fields_of(self, but="task"), "nodes": nodes, "prompt_ids": prompts}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Tree":
        """Read what `to_json` wrote."""
        nodes = [Node(**node) for node in row["nodes"]]
        for node in nodes:
            node.prompt_ids = row["prompt_ids"][node.parent]
        accepted = row.get("accepted", True)
        return cls(row["task_id"], row["turns"], nodes, row["step"], row["prompt"], accepted)


def _fields_of(record: Node | Tree, but: str) -> dict[str, Any]:
    return {item.name: getattr(record, item.name) for item in fields(record) if item.name != but}
