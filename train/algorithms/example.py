"""The one thing that the engine trains on. It knows nothing of trees, tasks or verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...rollout.tree import Node


@dataclass(frozen=True)
class Example:
    """A completion to make more likely, or less, after a prompt. Only the completion has loss.

    Args:
        prompt_ids: What the model reads.
        completion_ids: What follows that.
        advantage: How strongly to make it more likely. Below 0, it is made less likely.
        weight: Multiplies its loss.
        mask: Which of the completion's tokens count. Left out, all do but tool results.
        loss: A `Loss`, or a built-in's name, in place of the run's.
        sampler_logprobs: The sampler's, if it drew the completion after this very prompt.
        version: The step of the oldest weights that sampled it.
        teacher_prompt_ids: Another prompt, after which the teacher reads the same completion.
        staleness: Set by the run.

    Example:
        ```python
        Example.from_node(node, advantage=node.reward - baseline)
        Example(prompt_ids, completion_ids, loss="likelihood")
        ```
    """

    prompt_ids: Sequence[int]
    completion_ids: Sequence[int]
    advantage: float | Sequence[float] = 1.0  # one, or one for each completion token
    weight: float = 1.0  # multiplies its loss, but not its share of the denominator
    mask: Sequence[bool] | None = None  # which completion tokens count; None: all
    loss: Any = None  # a `Loss` or a built-in's name; None: the run's own
    # Only if the completion was sampled under this very prompt:
    sampler_logprobs: Sequence[float] | None = None
    version: int | None = None  # the step of the oldest weights that sampled it
    teacher_prompt_ids: Sequence[int] | None = None  # the teacher reads the completion after this
    staleness: int = 0  # how many steps the policy has made since `version`; the run sets it

    @classmethod
    def from_node(cls, node: Node, **changes: Any) -> "Example":
        """A node as it was sampled, with its `advantage`. `changes` replace any fields.

        The results of its tool calls stay masked, also under a `mask` of your own.
        """
        same_tokens = not {"prompt_ids", "completion_ids"} & changes.keys()
        example = cls(
            prompt_ids=node.prompt_ids,
            completion_ids=node.completion_ids,
            advantage=node.advantage,
            sampler_logprobs=node.sampler_logprobs if same_tokens else None,
            version=node.version if same_tokens else None,
        )
        example = replace(example, **changes)
        if node.mask is None or list(example.completion_ids) != node.completion_ids:
            return example
        if example.mask is None:
            return replace(example, mask=node.mask)
        own_mask = _numbers("mask", example.mask, len(node.mask))
        return replace(example, mask=np.multiply(own_mask, node.mask).tolist())

    @property
    def trained_tokens(self) -> int:
        """How many of its tokens count."""
        return len(self.completion_ids) if self.mask is None else int(np.count_nonzero(self.mask))

    @property
    def has_advantage(self) -> bool:
        """Whether any token's advantage is other than 0."""
        return bool(np.any(self.advantage))

    def normalized(self, vocabulary_size: int | None = None) -> "Example":
        """The same in plain lists and floats. Raises ValueError, with the cause, for nonsense."""
        completion = _token_ids("completion_ids", self.completion_ids, vocabulary_size)

        def per_token(name: str) -> list[float] | None:
            values = getattr(self, name)
            return None if values is None else _numbers(name, values, len(completion))

        mask, teacher = per_token("mask"), self.teacher_prompt_ids
        if mask is not None and not set(mask) <= {0, 1}:
            raise ValueError("a mask with other values than true and false")
        if teacher is not None:
            teacher = _token_ids("teacher_prompt_ids", teacher, vocabulary_size)
        is_single = np.ndim(self.advantage) == 0  # pyright: ignore[reportArgumentType]
        return replace(
            self,
            prompt_ids=_token_ids("prompt_ids", self.prompt_ids, vocabulary_size),
            completion_ids=completion,
            advantage=_number("advantage", self.advantage) if is_single else per_token("advantage"),
            weight=_number("weight", self.weight, lowest=0),
            mask=None if mask is None else [bool(value) for value in mask],
            sampler_logprobs=per_token("sampler_logprobs"),
            version=None if self.version is None else int(_number("version", self.version)),
            teacher_prompt_ids=teacher,
        )


def _token_ids(name: str, values: Any, vocabulary_size: int | None) -> list[int]:
    ids = np.asarray(values)
    if ids.ndim != 1 or not len(ids) or ids.dtype.kind not in "iu":
        raise ValueError(f"{name} that are no list of one or more token ids: {values!r:.60}")
    if ids.min() < 0 or ids.max() >= (vocabulary_size or math.inf):
        raise ValueError(f"{name} outside the model's vocabulary")
    return values if isinstance(values, list) else ids.tolist()  # siblings go on sharing a prompt


def _number(name: str, value: Any, lowest: float = -math.inf) -> float:
    is_number = hasattr(value, "__float__") and math.isfinite(value)
    if not is_number or value < lowest:
        raise ValueError(f"{name} = {value!r:.60}")
    return float(value)


def _numbers(name: str, values: Any, length: int) -> list[float]:
    numbers = np.asarray(values, dtype=np.float64)
    if numbers.shape != (length,):
        raise ValueError(f"{name} of length {numbers.size} for a completion of {length} tokens")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{numbers[~np.isfinite(numbers)][0]} in {name}")
    return numbers.tolist()
