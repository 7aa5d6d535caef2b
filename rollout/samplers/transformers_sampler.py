"""Samples with the transformers model itself. Rows join the batch as they are asked for and leave as they finish."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .attention import enable_sharing, why_not_shared
from .base import Completion, Request, SamplerError, SteppedSampler, Weights
from .decoding import PlainDecoder, SharedDecoder, kept_order
from .drawing import draw

_CPU_CACHE_BYTES = 4 << 30
_MAX_ROWS = 128


@dataclass
class _Row:
    key: int
    request: Request
    stream: np.random.Generator
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass
class _Batch:
    decoder: SharedDecoder | PlainDecoder
    rows: list[_Row] = field(default_factory=list)


class TransformersSampler(SteppedSampler):
    capacity = _MAX_ROWS

    def __init__(self, model: Any, *, is_copy: bool = False) -> None:
        """`model` is the one being trained, unless `is_copy`. Its generation config is never read."""
        super().__init__()
        self._model, self._is_copy = model, is_copy
        self._shared = why_not_shared(model.config) is None
        if self._shared:
            enable_sharing(model)
        self._queue: dict[tuple[int, ...], list[_Row]] = {}
        self._batches: list[_Batch] = []
        self._token_budget = 0

    def load(self, weights: Weights, version: int) -> None:
        if self._is_copy:
            parameters = dict(self._model.named_parameters())
            for name, tensor in weights.tensors():
                parameters.pop(name).data.copy_(tensor)
            if parameters:
                raise SamplerError(f"the sampler received no value for {next(iter(parameters))}")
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
        if not self._batches:
            self._token_budget = cache_bytes(self._model.device) // bytes_per_token(
                self._model.config, self._model.dtype.itemsize
            )
        while self._queue:
            prompt, waiting = next(iter(self._queue.items()))
            running = [row.request for batch in self._batches for row in batch.rows]
            requests = [*running, waiting[0].request]
            prompt_tokens = max(len(request.prompt_ids) for request in requests)
            own_tokens = max(request.max_tokens for request in requests) + prompt_tokens * (
                not self._shared
            )
            prompts = len({id(request.prompt_ids) for request in requests})
            room = min(
                _MAX_ROWS, (self._token_budget - prompts * prompt_tokens) // own_tokens
            ) - len(running)
            if running and room < min(
                len(waiting), 8
            ):  # wait for more room, since each piece reads the prompt again
                return
            joining, self._queue[prompt] = waiting[: max(room, 1)], waiting[max(room, 1) :]
            if not self._queue[prompt]:
                del self._queue[prompt]
            if not (self._batches and self._shared):
                self._batches.append(
                    _Batch((SharedDecoder if self._shared else PlainDecoder)(self._model))
                )
            self._batches[-1].decoder.add(list(prompt), len(joining))
            self._batches[-1].rows += joining

    def _advance(self, batch: _Batch) -> Iterator[tuple[int, Completion]]:
        rows = batch.rows
        logits = batch.decoder.step([(row.ids or row.request.prompt_ids)[-1] for row in rows])
        temperatures, top_ps = (
            [row.request.temperature for row in rows],
            [row.request.top_p for row in rows],
        )
        tokens, logprobs = draw(logits, temperatures, top_ps, [row.stream for row in rows])
        finished = set()
        for index, (row, token, logprob) in enumerate(zip(rows, tokens, logprobs, strict=True)):
            row.ids.append(token)
            row.logprobs.append(logprob)
            if token in row.request.stop_ids or len(row.ids) >= row.request.max_tokens:
                finished.add(index)
                yield row.key, Completion(row.ids, row.logprobs)
        order = kept_order(len(rows), finished)
        if finished and order:
            batch.decoder.keep(order)
        batch.rows = [rows[index] for index in order]


def cache_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_CACHE_BYTES
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + unused) // 4  # the cache is copied when it grows


def bytes_per_token(config: Any, itemsize: int) -> int:
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 2 * config.num_hidden_layers * heads * size * itemsize
