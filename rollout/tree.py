"""The nouns of a rollout: a tree of attempts at one task."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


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
    unseen_passed: int = 0  # over the tests that no feedback on this node's path has shown
    unseen_total: int = 0
    feedback: str = ""  # what its children are told
    reward: float = 0.0
    credit: float = 0.0
    advantage: float = 0.0
    pruned: bool = False
    did_not_fit: bool = False  # it failed, but the prompt for its retries overran the context

    @property
    def parent(self) -> str:
        """The parent's id; empty for a first answer."""
        return self.id.rpartition(".")[0]

    @property
    def turn(self) -> int:
        return self.id.count(".") + 1

    @property
    def solved(self) -> bool:
        return self.status == "pass"


@dataclass
class Tree:
    task_id: str
    turns: int  # the depth that was allowed, whether or not it was reached
    nodes: list[Node] = field(default_factory=list)  # parents come before their children
    step: int = 0
    prompt: str = ""  # the task as the model read it

    def groups(self) -> dict[str, list[Node]]:
        """Siblings, by their parent's id."""
        groups: dict[str, list[Node]] = {}
        for node in self.nodes:
            groups.setdefault(node.parent, []).append(node)
        return groups

    def kept(self) -> Iterator[Node]:
        return (node for node in self.nodes if not node.pruned)

    def to_json(self) -> dict[str, Any]:
        """Siblings share a prompt, so it is stored once, under their parent's id."""
        nodes = [
            {key: value for key, value in vars(node).items() if key != "prompt_ids"}
            for node in self.nodes
        ]
        prompts = {parent: group[0].prompt_ids for parent, group in self.groups().items()}
        return {**vars(self), "nodes": nodes, "prompt_ids": prompts}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Tree":
        nodes = [Node(**node) for node in row["nodes"]]
        for node in nodes:
            node.prompt_ids = row["prompt_ids"][node.parent]
        return cls(row["task_id"], row["turns"], nodes, row["step"], row["prompt"])
