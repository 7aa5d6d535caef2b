"""Draws one token a row, each from its own random stream, so that a row does not depend on its batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import pad

_BLOCK = 256


def draw(
    logits: torch.Tensor,
    temperatures: Sequence[float],
    top_ps: Sequence[float],
    streams: Sequence[np.random.Generator],
) -> tuple[list[int], list[float]]:
    """Returns the tokens and their log-probs. `logits` is [rows, vocabulary].

    An exponential race picks a block of the vocabulary and another picks a token in it. That needs few random
    numbers and, unlike a cumulative sum, rounding noise in the logits almost never changes the winner.
    """
    logits = logits.float()
    if any(temperature not in (0, 1) for temperature in temperatures):
        logits = (
            logits
            / logits.new_tensor([temperature or 1.0 for temperature in temperatures])[:, None]
        )
    probabilities = logits.softmax(-1)
    for row, top_p in enumerate(top_ps):
        if top_p < 1 and temperatures[row]:
            _keep_nucleus(probabilities[row], top_p)
    spare = -probabilities.shape[1] % _BLOCK
    blocks = (pad(probabilities, (0, spare)) if spare else probabilities).unflatten(1, (-1, _BLOCK))
    count = blocks.shape[1]
    noise = logits.new_tensor(
        np.stack([stream.standard_exponential(count + _BLOCK) for stream in streams])
    ).clamp_(min=1e-20)
    rows = torch.arange(len(streams), device=logits.device)
    block = (blocks.sum(-1) / noise[:, :count]).argmax(-1)
    tokens = block * _BLOCK + (blocks[rows, block] / noise[:, count:]).argmax(-1)
    if greedy := [row for row, temperature in enumerate(temperatures) if not temperature]:
        tokens[greedy] = logits[greedy].argmax(-1)
    chosen = probabilities[rows, tokens]
    if chosen.isnan().any():
        raise FloatingPointError("the model's logits are not finite")
    return tokens.tolist(), chosen.log().tolist()


def _keep_nucleus(probabilities: torch.Tensor, top_p: float) -> None:
    largest = probabilities.topk(min(_BLOCK, len(probabilities))).values
    if largest.sum() < top_p:
        largest = probabilities.sort(descending=True).values
    threshold = largest[(largest.cumsum(0) < top_p).sum().clamp(max=len(largest) - 1)]
    probabilities.masked_fill_(probabilities < threshold, 0)
    probabilities /= probabilities.sum()
