"""Holds the gradient of packed rows to that of the plain model, and times both ways.

No fixed tolerance suits every depth and GPU. So both ways are compared with float32, and packing
may err by twice as much as the plain model does in bf16.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from ..algorithms.example import Example
from ..engine.forward import row_logprobs
from ..engine.packing import Row, pack
from ..engine.policy import prepare
from .measures import seconds
from .setting import Finding, Setting, Shape, judged

_ROUNDING = 1e-3  # of float32 itself, over a whole model
_COMPARED_GROUP = 4  # float32 is slow on most GPUs, so its tree is smaller than the timed one


def check_gradients(setting: Setting) -> Iterator[Finding]:
    """On a tree of two turns, with gradient checkpointing, as in full fine-tuning."""
    shape, bf16 = setting.shape, setting.bf16
    model: Any = AutoModelForCausalLM.from_pretrained(setting.model_path(), dtype=torch.float32)
    model.to(setting.device).train()
    model.gradient_checkpointing_enable()
    examples = random_tree(shape, min(shape.group_size, _COMPARED_GROUP))
    plain, packed = gradient_errors(model, examples, shape.row_tokens, bf16)
    text = f"packed rows are {packed:.2%} from float32, and plain ones {plain:.2%}"
    precision = "bf16" if bf16 else "float32, as this GPU has no bf16"
    yield judged(is_rounding(plain, packed), "gradients", f"{text}, in {precision}")

    examples = random_tree(shape, shape.group_size)
    tokens = sum(len(example.completion_ids) for example in examples)

    def speed(share: bool) -> float:
        rows = pack(examples, shape.row_tokens, share=share)
        _backward_rows(model, rows[:1], bf16, share)  # kernels are compiled at their first use
        return tokens / seconds(lambda: _backward_rows(model, rows, bf16, share), setting.device)

    text = f"{speed(True):,.0f} trained tokens a second, and {speed(False):,.0f} with plain rows"
    yield "ok", "update", text


def gradient_errors(
    model: Any, examples: Sequence[Example], row_tokens: int, bf16: bool
) -> tuple[float, float]:
    """The worst tensor's relative error, plain and packed. It prepares the model on the way."""
    _backward_plain(model, examples, bf16=False)
    exact = [parameter.grad.to("cpu", copy=True) for parameter in model.parameters()]
    model.zero_grad()
    _backward_plain(model, examples, bf16)
    plain = _take_error(model, exact)
    _backward_rows(prepare(model, temperature=1.0), pack(examples, row_tokens), bf16, share=True)
    return plain, _take_error(model, exact)


def is_rounding(plain: float, packed: float) -> bool:
    """Whether rounding explains the error of packed rows."""
    return packed <= 2 * plain + _ROUNDING


def random_tree(shape: Shape, group_size: int) -> list[Example]:
    """A group of answers of uneven length, and a group of retries for each."""
    rng, length = random.Random(0), shape.answer_tokens

    def tokens(count: int) -> list[int]:
        return rng.choices(range(shape.vocabulary), k=count)

    def group(prompt: list[int]) -> list[Example]:
        lengths = (rng.randint(length // 2, 3 * length // 2) for _ in range(group_size))
        return [Example(prompt, tokens(count), advantage=rng.gauss(0, 1)) for count in lengths]

    first = group(tokens(3 * length))
    dialogues = ([*one.prompt_ids, *one.completion_ids, *tokens(length)] for one in first)
    return first + [retry for dialogue in dialogues for retry in group(dialogue)]


def _backward_plain(model: Any, examples: Sequence[Example], bf16: bool) -> None:
    """One sequence at a time, through nothing but transformers' own code."""
    for example in examples:
        ids = torch.tensor([*example.prompt_ids, *example.completion_ids], device=model.device)
        count = len(example.completion_ids)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            logits = model(ids[None, :-1], logits_to_keep=count, use_cache=False).logits[0]
        logprobs = logits.float().log_softmax(-1).gather(1, ids[-count:, None])[:, 0]
        logprobs.dot(_advantages([example], logprobs)).backward()


def _backward_rows(model: Any, rows: Sequence[Row], bf16: bool, share: bool) -> None:
    for row in rows:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            logprobs = row_logprobs(model, row, model.device, share)[0]
        logprobs.dot(_advantages(row.examples, logprobs)).backward()


def _advantages(examples: Sequence[Example], like: Tensor) -> Tensor:
    return like.new_tensor([one.advantage for one in examples for _ in one.completion_ids])


def _take_error(model: Any, exact: Sequence[Tensor]) -> float:
    """Also clears the gradient. A NaN in any tensor gives NaN."""
    errors = []
    for parameter, stored in zip(model.parameters(), exact, strict=True):
        wanted = stored.to(model.device)
        errors.append(parameter.grad.sub_(wanted).norm() / wanted.norm())
    model.zero_grad()
    return float(torch.stack(errors).max())
