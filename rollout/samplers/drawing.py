"""Draws one token a row, each from its own random stream, so that its batch does not matter."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import pad

_BLOCK = 256
_SORTED_ROWS = 16  # whole rows sorted at a time: a sort needs several times their memory


def draw(
    logits: torch.Tensor,
    temperatures: Sequence[float],
    top_ps: Sequence[float],
    streams: Sequence[np.random.Generator],
) -> tuple[list[int], list[float]]:
    """The tokens and their log-probs. `logits` is [rows, vocabulary]; temperature 0 is greedy."""
    logits = logits.float()
    if any(temperature not in (0, 1) for temperature in temperatures):
        divisors = logits.new_tensor([temperature or 1.0 for temperature in temperatures])
        logits = logits / divisors[:, None]
    probabilities = logits.softmax(-1)
    if cut := [row for row, top_p in enumerate(top_ps) if top_p < 1 and temperatures[row]]:
        rows = slice(None) if len(cut) == len(top_ps) else cut  # a slice copies nothing
        probabilities[rows] = _keep_nucleus(probabilities[rows], logits.new_tensor(top_ps)[rows])
    tokens = _race(probabilities, streams)
    if greedy := [row for row, temperature in enumerate(temperatures) if not temperature]:
        tokens[greedy] = logits[greedy].argmax(-1)
    chosen = probabilities[torch.arange(len(streams), device=logits.device), tokens]
    if chosen.isnan().any():
        raise FloatingPointError("the model's logits are not finite")
    return tokens.tolist(), chosen.log().tolist()


def _race(probabilities: torch.Tensor, streams: Sequence[np.random.Generator]) -> torch.Tensor:
    """One token a row, drawn with these probabilities.

    An exponential race picks a block of the vocabulary, and another picks a token in it. That needs
    few random numbers and, unlike in a cumulative sum, rounding noise in the logits almost never
    changes the winner.
    """
    spare = -probabilities.shape[1] % _BLOCK
    padded = pad(probabilities, (0, spare)) if spare else probabilities
    blocks = padded.unflatten(1, (-1, _BLOCK))  # [rows, blocks, tokens in a block]
    count = blocks.shape[1]
    draws = np.stack([stream.standard_exponential(count + _BLOCK) for stream in streams])
    noise = probabilities.new_tensor(draws).clamp_(min=1e-20)
    block = (blocks.sum(-1) / noise[:, :count]).argmax(-1)
    rows = torch.arange(len(streams), device=probabilities.device)
    place_in_block = (blocks[rows, block] / noise[:, count:]).argmax(-1)
    return block * _BLOCK + place_in_block


def _keep_nucleus(probabilities: torch.Tensor, top_ps: torch.Tensor) -> torch.Tensor:
    """Leave only the likeliest tokens that make up each row's `top_p`, in place.

    All rows go at once, since a GPU would otherwise be waited for at each.
    """
    largest = probabilities.topk(min(_BLOCK, probabilities.shape[1])).values
    least = _least_kept(largest, top_ps)
    flat = (largest.sum(-1) < top_ps).nonzero()[:, 0]  # few, so a vocabulary is seldom sorted
    for start in range(0, len(flat), _SORTED_ROWS):
        rows = flat[start : start + _SORTED_ROWS]
        least[rows] = _least_kept(probabilities[rows].sort(descending=True).values, top_ps[rows])
    probabilities.masked_fill_(probabilities < least, 0)
    return probabilities.div_(probabilities.sum(-1, keepdim=True))


def _least_kept(descending: torch.Tensor, top_ps: torch.Tensor) -> torch.Tensor:
    """[rows, 1]: the probability with which each row's running sum reaches its `top_p`."""
    place = (descending.cumsum(-1) < top_ps[:, None]).sum(-1, keepdim=True)
    return descending.gather(1, place.clamp(max=descending.shape[1] - 1))
