"""What every sampler offers: token ids in, token ids out, and a way to take new weights."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...common.errors import MurphyError
from ...models.chat_format import StopText

if TYPE_CHECKING:
    import torch


class SamplerError(MurphyError, RuntimeError):
    """The sampler is unreachable, or does not hold the weights that it should."""


@dataclass(frozen=True)
class Request:
    """One completion to sample. The same request to the same weights gives the same tokens."""

    prompt_ids: list[int]
    max_tokens: int
    stop_ids: tuple[int, ...]
    seed: int
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    stop_text: StopText | None = None
    # One dictionary for all turns of an attempt with tools, each of which continues the one before.
    # A sampler may keep in it what makes the next turn quicker.
    scratch: dict[str, Any] | None = field(default=None, compare=False, repr=False)

    def is_ended_by(self, ids: Sequence[int]) -> bool:
        """Whether a completion with these ids so far is whole."""
        if ids[-1] in self.stop_ids or len(ids) >= self.max_tokens:
            return True
        return self.stop_text is not None and self.stop_text.is_reached(ids)


@dataclass(frozen=True)
class Completion:
    """The tokens that were sampled for a request."""

    ids: list[int]  # with the stop token, if one came
    logprobs: list[float]  # under the distribution that was sampled, after temperature and top-p


class Weights(Protocol):
    """The policy's current weights.

    Reading tensors is collective: every rank must make the same calls.
    """

    def shapes(self) -> dict[str, list[int]]:
        """Each tensor's whole shape, in the order of `tensors`."""
        ...

    def tensors(self, dtype: "torch.dtype | None" = None) -> Iterator[tuple[str, "torch.Tensor"]]:
        """Whole tensors under their checkpoint names, with any adapter merged in.

        A sampler that holds 16 bits must ask for its `dtype`. Converting the tensors afterwards
        would round most of an adapter's change away.
        """
        ...

    def module_tensors(
        self, dtype: "torch.dtype | None" = None
    ) -> Iterator[tuple[str, "torch.Tensor"]]:
        """The same values, under the names and in the shapes of transformers' own modules."""
        ...

    def save_adapter(self, folder: Path) -> None:
        """Write the LoRA adapter alone, in PEFT's format."""
        ...


class Sampler(ABC):
    """Continues prompts with a model whose weights can be replaced between steps.

    Subclass it, write `sample` and `load`, and pass it to the trainer as `sampler`.

    Example:
        ```python
        class MySampler(Sampler):
            async def sample(self, request):
                ids, logprobs = await engine.generate(
                    request.prompt_ids, request.max_tokens, request.stop_ids, request.seed
                )
                return Completion(ids, logprobs)

            def load(self, weights, version):
                engine.set_weights(weights.tensors(engine.dtype))
                self.version = version
        ```
    """

    version: int | None = None  # the step whose weights it holds; None for its first ones
    max_length: int | None = None  # a limit of its own on prompt plus completion
    capacity: int = 512  # about how many requests it can work on at once
    loads_while_sampling: bool = False  # `load` may be called while another thread's requests run

    @abstractmethod
    async def sample(self, request: Request) -> Completion:
        """Continue one prompt. Requests that wait at the same time should be batched.

        Args:
            request: The prompt's ids, and the `max_tokens`, `stop_ids`, `seed`, `temperature` and
                `top_p` to sample with.

        Returns:
            The sampled ids, with the stop token if one came, and the log-prob of each.
        """

    @abstractmethod
    def load(self, weights: Weights, version: int) -> None:
        """Take these weights, verify that they arrived, and forget what the old ones computed.

        Args:
            weights: The policy's. Every rank must read them with the same calls.
            version: The step that they belong to. Store it as `self.version`.
        """

    def sleep(self) -> None:  # noqa: B027
        """Give memory back until the next `load`."""

    def close(self) -> None:  # noqa: B027
        """Release the engine or connection. No request may follow."""


class SteppedSampler(Sampler):
    """A sampler in this process.

    It advances all requests a token at a time, and lets other coroutines run in between.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, asyncio.Future[Completion]] = {}
        self._keys = itertools.count()
        self._stepper: asyncio.Task[None] | None = None

    async def sample(self, request: Request) -> Completion:
        """Queue the request, and start stepping unless that is under way."""
        key = next(self._keys)
        self._add(key, request)
        future = self._waiting[key] = asyncio.get_running_loop().create_future()
        if self._stepper is None or self._stepper.done():
            self._stepper = asyncio.create_task(self._run())
            self._stepper.add_done_callback(self._abandon)
        return await future

    async def _run(self) -> None:
        while self._waiting:
            await asyncio.sleep(0)
            for key, completion in self._step():
                future = self._waiting.pop(key)
                if not future.done():
                    future.set_result(completion)

    def _abandon(self, stepper: asyncio.Task[None]) -> None:
        """Once stepping has failed or been cancelled, drop every request that still waits."""
        error = None if stepper.cancelled() else stepper.exception()
        if not (stepper.cancelled() or error):
            return
        waiting, self._waiting = self._waiting, {}
        for future in waiting.values():
            if error and not future.done():
                cause = f"{type(error).__name__}: {error}"
                future.set_exception(SamplerError(f"the sampler failed: {cause}"))
        self._abort(list(waiting))

    @abstractmethod
    def _add(self, key: int, request: Request) -> None:
        """Take a request, which `_step` will return under `key`."""

    @abstractmethod
    def _step(self) -> Iterable[tuple[int, Completion]]:
        """Advance the requests by a token, and give those that have finished."""

    @abstractmethod
    def _abort(self, keys: list[int]) -> None:
        """Forget these unfinished requests."""
