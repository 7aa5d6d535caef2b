"""The nouns of a rollout: a tree of attempts at one task."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import groupby, islice
from typing import Any

from ..common.grouping import grouped
from ..common.messages import Messages
from ..tasks.task import Task
from .repeats import repeats_among
from .token_packing import pack, unpack

TESTS = "tests"  # the verdict's own entry in `Node.rewards`


@dataclass
class Node:
    """One sampled answer and what became of it.

    Attributes:
        id: Its path: "2" is the third first answer, and "2.0" the first retry of that.
        response: The model's last turn.
        code: What was judged: code, or what else the environment took from the attempt.
        reward: Its own. `rewards` has the parts.
        credit: The reward, with what its retries add.
        advantage: The credit against its siblings'. The update follows this.
        feedback: What its retries may be told.
    """

    id: str  # the path from the root: "2" is the third first answer, "2.0" its first retry
    prompt_ids: list[int] = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    sampler_logprobs: list[float] = field(default_factory=list)
    truncated: bool = False  # the length limit ended it
    response: str = ""
    code: str = ""  # what it made: code, or in another environment a patch or a final answer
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
    hidden_failure: str = ""  # for people only: how it failed, where feedback may not say
    why_missing: str = ""
    # If it called tools: the model's turns and the tools' results. `response` is the last turn.
    messages: Messages = field(default_factory=list)
    mask: list[int] | None = None  # 0 at the tokens of tool results; None if there are none
    tool_calls: int = 0
    tool_errors: int = 0  # calls that were malformed, named no tool, or raised an exception
    # What batch reward functions gave to `log_metric`, and to `log_extra`.
    logged_metrics: dict[str, float] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    # Of its prompt and its completion, if it was read without their tokens.
    _lengths: tuple[int, int] = field(default=(0, 0), compare=False, repr=False, kw_only=True)

    @property
    def prompt_tokens(self) -> int:
        """Its prompt's length, also if it was read without tokens."""
        return len(self.prompt_ids) or self._lengths[0]

    @property
    def completion_tokens(self) -> int:
        """Its own length, also if it was read without tokens."""
        return len(self.completion_ids) or self._lengths[1]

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

    @property
    def is_solution(self) -> bool:
        """Whether it is worth imitating: it passed every test, and not as a plain copy."""
        return self.solved and self.rewards.get(TESTS) != 0


@dataclass
class Tree:
    """All the attempts that one step made at one task.

    Attributes:
        nodes: Parents come before their children.
        task: The task itself, during training. It is not stored.

    Example:
        ```python
        for parent_id, siblings in tree.groups().items():
            print(parent_id or "first answers", [node.reward for node in siblings])
        ```
    """

    task_id: str
    turns: int  # the depth that was allowed, whether or not it was reached
    nodes: list[Node] = field(default_factory=list)  # parents come before their children
    step: int = 0
    prompt: str = ""  # the task as the model read it
    accepted: bool = True  # False if the task sampler left it out of the update
    task: Task | None = field(default=None, compare=False, repr=False)  # in training; not stored

    def groups(self) -> dict[str, list[Node]]:
        """Siblings, by their parent's id."""
        return grouped(self.nodes, by=lambda node: node.parent)

    def first_answers(self) -> list[Node]:
        """The answers to the bare task that have a reward."""
        return [node for node in self.nodes if node.turn == 1 and not node.missing]

    def kept(self) -> Iterator[Node]:
        """The nodes that may be trained: they have a reward, and are not pruned."""
        return (node for node in self.nodes if not (node.pruned or node.missing))

    def to_json(self, packed: bool = False) -> dict[str, Any]:
        """A prompt that siblings share is stored once, under their parent's id.

        With `packed`, each list is replaced by its length, and `tokens` holds them all.
        """
        nodes = [_stored_node(node) for node in self.nodes]
        prompts: dict[str, list[int]] = {}
        for node in self.nodes:
            if prompts.setdefault(node.parent, node.prompt_ids) != node.prompt_ids:
                prompts[_OWN + node.id] = node.prompt_ids
        row = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "task"}
        row |= {"nodes": nodes, "prompt_ids": prompts}
        if not packed:
            return row
        id_places, logprob_places = _places_of_lists(row)
        tokens = pack(_take_out(id_places), _take_out(logprob_places))
        return {"packed": True, **row, "tokens": tokens}

    @classmethod
    def from_json(cls, row: dict[str, Any], tokens: bool = True) -> "Tree":
        """Read what `to_json` wrote, in any format. Without `tokens`, their lists stay empty."""
        if tokens and row.get("packed"):
            row = _unpacked(row)
        nodes = [_read_node(values, row["prompt_ids"], tokens) for values in row["nodes"]]
        if any("repeated" not in values for values in row["nodes"]):  # format 1 did not store it
            repeats = repeats_among({node.id: node.code for node in nodes})
            for node in nodes:
                node.repeated = node.id in repeats
        accepted = row.get("accepted", True)
        return cls(row["task_id"], row["turns"], nodes, row["step"], row["prompt"], accepted)


_STORED = [item.name for item in fields(Node) if item.name not in ("prompt_ids", "_lengths")]
_ONLY_IF_SET = ("messages", "mask", "tool_calls", "tool_errors", "logged_metrics", "extras")
_OWN = "="  # before a node's id, as the key of a prompt that is not its first sibling's
_Place = tuple[dict[str, Any], str]  # a part of a row, and a key in it


def _stored_node(node: Node) -> dict[str, Any]:
    values = {name: getattr(node, name) for name in _STORED}
    if node.mask:  # as runs, such as [[1, 40], [0, 12], [1, 7]]
        values["mask"] = [[counts, len(list(run))] for counts, run in groupby(node.mask)]
    return {name: value for name, value in values.items() if value or name not in _ONLY_IF_SET}


def _read_node(values: dict[str, Any], prompts: dict[str, Any], tokens: bool) -> Node:
    node = Node(**{name: values[name] for name in _STORED if name in values})
    if runs := values.get("mask"):
        node.mask = [counts for counts, length in runs for _ in range(length)]
    prompt = prompts.get(_OWN + node.id) or prompts[node.parent]
    if tokens:
        node.prompt_ids = prompt
    else:
        node._lengths = _length(prompt), _length(node.completion_ids)
        node.completion_ids, node.sampler_logprobs = [], []
    return node


def _length(stored: list[int] | int) -> int:
    return stored if isinstance(stored, int) else len(stored)


def _places_of_lists(row: dict[str, Any]) -> tuple[list[_Place], list[_Place]]:
    """Where a row has its ids, and where its log-probs, in the order in which they are packed."""
    prompts = [(row["prompt_ids"], parent) for parent in sorted(row["prompt_ids"])]
    completions = [(node, "completion_ids") for node in row["nodes"]]
    return prompts + completions, [(node, "sampler_logprobs") for node in row["nodes"]]


def _take_out(places: list[_Place]) -> list[Any]:
    """Join the lists in these places, and leave their lengths there."""
    joined = []
    for part, key in places:
        joined += part[key]
        part[key] = len(part[key])
    return joined


def _unpacked(row: dict[str, Any]) -> dict[str, Any]:
    """A copy of a packed row, with the lists back in their places."""
    row = row | {"prompt_ids": dict(row["prompt_ids"]), "nodes": list(map(dict, row["nodes"]))}
    kinds = _places_of_lists(row)
    counts = [sum(part[key] for part, key in places) for places in kinds]
    for places, joined in zip(kinds, unpack(row["tokens"], *counts), strict=True):
        rest = iter(joined)
        for part, key in places:
            part[key] = list(islice(rest, part[key]))
    return row
