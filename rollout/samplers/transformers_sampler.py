"""Samples with the transformers model itself.

Rows join the batch as they are asked for, and leave as they finish.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from ...models.attention import enable_sharing, why_not_shared
from ...models.cpu_products import speed_up
from .base import Completion, Request, SamplerError, SteppedSampler, Weights
from .decoding import SharedDecoder
from .drawing import draw
from .key_store import kept_order
from .plain_decoder import PlainDecoder
from .prompt_cache import common_length

_CPU_CACHE_BYTES = 4 << 30
_MAX_ROWS = 128
_KEPT = "kept keys"  # in a request's `scratch`
_MIN_JOINING = 8  # rows of one prompt, since each group that joins reads the prompt again


@dataclass
class _Row:
    """A request, and what has been sampled for it so far."""

    key: int
    request: Request
    stream: np.random.Generator
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass(eq=False)
class _Kept:
    """The keys and values of a finished turn. They live in its attempt's `scratch`."""

    ids: list[int]
    states: torch.Tensor


@dataclass
class _Batch:
    """Rows that advance in one forward pass, and their cache."""

    decoder: SharedDecoder | PlainDecoder
    rows: list[_Row] = field(default_factory=list)


class TransformersSampler(SteppedSampler):
    """Continuous batching on the model in this process, for any architecture and device."""

    capacity = _MAX_ROWS

    def __init__(self, model: Any, *, is_copy: bool = False, is_fixed: bool = False) -> None:
        """`model` is the one being trained, unless `is_copy`. Its generation config is not read.

        With `is_fixed` its weights never change, so finished prompts are kept for their retries.
        """
        super().__init__()
        self._model, self._is_copy, self._is_fixed = model, is_copy, is_fixed
        self._shared = why_not_shared(model.config) is None
        if self._shared:
            enable_sharing(model)
        speed_up(model)
        self._queue: dict[tuple[int, ...], list[_Row]] = {}  # rows that wait, by their prompt
        self._batches: list[_Batch] = []
        self._token_budget = 0
        self._kept: WeakSet[_Kept] = WeakSet()  # those that the present weights computed

    def load(self, weights: Weights, version: int) -> None:
        """Copy the weights in, unless the model is the one being trained."""
        if self._is_fixed:
            raise SamplerError(
                "this sampler keeps what its weights computed, so it takes no others"
            )
        if self._is_copy:
            parameters = dict(self._model.named_parameters())
            for name, tensor in weights.module_tensors(self._model.dtype):
                parameters.pop(name).data.copy_(tensor)
            if parameters:
                raise SamplerError(f"the sampler received no value for {next(iter(parameters))}")
        self._kept.clear()
        self.version = version

    def _add(self, key: int, request: Request) -> None:
        row = _Row(key, request, np.random.default_rng(request.seed))
        self._queue.setdefault(tuple(request.prompt_ids), []).append(row)

    def _abort(self, keys: list[int]) -> None:
        self._queue, self._batches = {}, []

    def _step(self) -> list[tuple[int, Completion]]:
        if self._model.training:
            self._model.eval()
        with torch.no_grad():
            self._admit()
            finished = [item for batch in self._batches for item in self._advance(batch)]
        self._batches = [batch for batch in self._batches if batch.rows]
        return finished

    def _admit(self) -> None:
        """Move waiting rows into a batch, a prompt at a time, while the cache has room."""
        if not self._batches:
            token_bytes = bytes_per_token(self._model.config, self._model.dtype.itemsize)
            self._token_budget = cache_bytes(self._model.device) // token_bytes
        while self._queue:
            prompt, waiting = next(iter(self._queue.items()))
            running = [row.request for batch in self._batches for row in batch.rows]
            room = self._rows_that_fit([*running, waiting[0].request]) - len(running)
            if running and room < min(len(waiting), _MIN_JOINING):
                return
            count = max(room, 1)  # a row that is alone runs even if it is over the budget
            joining, self._queue[prompt] = waiting[:count], waiting[count:]
            if not self._queue[prompt]:
                del self._queue[prompt]
            if not self._shared:
                self._batches.append(_Batch(PlainDecoder(self._model)))
            elif not self._batches:
                retired = self._token_budget // 2 if self._is_fixed else 0
                self._batches.append(
                    _Batch(SharedDecoder(self._model, self._token_budget, retired))
                )
            decoder = self._batches[-1].decoder
            if isinstance(decoder, SharedDecoder):
                decoder.add(list(prompt), len(joining), self._take_kept(joining[0].request))
            else:
                decoder.add(list(prompt), len(joining))
            self._batches[-1].rows += joining

    def _keep_for_next_turn(self, decoder: SharedDecoder, index: int, row: _Row) -> None:
        """Keep a finished row's keys while its tools run. All such get half the cache's size."""
        if row.request.scratch is None:
            return
        ids = row.request.prompt_ids + row.ids[:-1]  # its last token has not been fed
        if len(ids) + sum(len(kept.ids) for kept in self._kept) <= self._token_budget // 2:
            kept = row.request.scratch[_KEPT] = _Kept(ids, decoder.states_of(index))
            self._kept.add(kept)

    def _take_kept(self, request: Request) -> torch.Tensor | None:
        """The keys of the prompt's beginning, if the attempt's last turn left them."""
        kept = (request.scratch or {}).pop(_KEPT, None)
        if kept is None or kept not in self._kept:
            return None
        return kept.states[:, :, :, : common_length(kept.ids, request.prompt_ids[:-1])]

    def _rows_that_fit(self, requests: list[Request]) -> int:
        """How many rows the cache could hold, were each as long as the longest of these."""
        prompt_tokens = max(len(request.prompt_ids) for request in requests)
        row_tokens = max(request.max_tokens for request in requests)
        if not self._shared:
            row_tokens += prompt_tokens
        prompts = len({id(request.prompt_ids) for request in requests})  # siblings share the list
        return min(_MAX_ROWS, (self._token_budget - prompts * prompt_tokens) // row_tokens)

    def _advance(self, batch: _Batch) -> Iterator[tuple[int, Completion]]:
        """Add a token to each row, and give and drop the rows that have finished."""
        rows = batch.rows
        logits = batch.decoder.step([(row.ids or row.request.prompt_ids)[-1] for row in rows])
        tokens, logprobs = draw(
            logits,
            temperatures=[row.request.temperature for row in rows],
            top_ps=[row.request.top_p for row in rows],
            streams=[row.stream for row in rows],
        )
        finished = set()
        for index, (row, token, logprob) in enumerate(zip(rows, tokens, logprobs, strict=True)):
            row.ids.append(token)
            row.logprobs.append(logprob)
            if row.request.is_ended_by(row.ids):
                finished.add(index)
                if isinstance(batch.decoder, SharedDecoder):
                    self._keep_for_next_turn(batch.decoder, index, row)
                yield row.key, Completion(row.ids, row.logprobs)
        order = kept_order(len(rows), finished)
        if finished and order:
            batch.decoder.keep(order)
        batch.rows = [rows[index] for index in order]


def cache_bytes(device: torch.device) -> int:
    """The memory that keys and values may take on this device."""
    if device.type != "cuda":
        return _CPU_CACHE_BYTES
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + unused) // 4  # the cache is copied when it grows


def bytes_per_token(config: Any, itemsize: int) -> int:
    """The size of one token's keys and values, over all layers."""
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 2 * config.num_hidden_layers * heads * size * itemsize
