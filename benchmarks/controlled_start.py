"""The controlled experiment's start: a tiny Qwen3 that has briefly imitated a careless teacher."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from controlled_tasks import Puzzle
from tokenizers import ByteLevelBPETokenizer
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    PreTrainedTokenizerFast,
    Qwen3Config,
    Qwen3ForCausalLM,
    get_cosine_schedule_with_warmup,
)

from murphy.common.messages import Messages
from murphy.rewards import Scorer, Task
from murphy.rewards.feedback import describe
from murphy.rollout.prompts import Templates, Turn

_EPISODES, _BATCH, _STEPS, _LEARNING_RATE = 3000, 16, 500, 5e-3
_END = "<|end|>"
_CHAT = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
_IGNORED = -100


def warm_start(
    folder: Path,
    known: Sequence[tuple[Puzzle, Task]],
    scorer: Scorer,
    templates: Templates,
    head_dim: int,
) -> None:
    """Train a tiny model to imitate the careless teacher, and save it in `folder`."""
    conversations = _demonstrations(known, scorer, templates)
    tokenizer = _tokenizer(conversations)
    examples = [_example(tokenizer, messages) for messages in conversations]
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "max_position_embeddings": 512}
    words = {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "tie_word_embeddings": True,
    }
    model = Qwen3ForCausalLM(
        Qwen3Config(**sizes, **words, head_dim=head_dim, initializer_range=0.1)
    )  # at 0.02, copying comes late
    optimizer, rng = (
        torch.optim.AdamW(model.parameters(), _LEARNING_RATE, fused=True),
        random.Random(0),
    )
    schedule = get_cosine_schedule_with_warmup(optimizer, _STEPS // 20, _STEPS)
    for _ in range(_STEPS):
        ids, labels = zip(*rng.sample(examples, _BATCH), strict=True)
        model(
            input_ids=pad_sequence(ids, True), labels=pad_sequence(labels, True, _IGNORED)
        ).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)


def _demonstrations(
    known: Sequence[tuple[Puzzle, Task]], scorer: Scorer, templates: Templates
) -> list[Messages]:
    """A first answer, and a repair if the public test fails it, with the sandbox's own feedback."""
    rng = random.Random(0)
    firsts = [
        (puzzle, task, puzzle.first_answer(rng)) for puzzle, task in rng.choices(known, k=_EPISODES)
    ]
    verdicts = [scorer.submit(task, code, suite=task.visible_suite) for _, task, code in firsts]
    conversations = []
    for (puzzle, task, code), future in zip(firsts, verdicts, strict=True):
        verdict, history = future.result(), []
        if not verdict.solved:
            history, code = [Turn(_fenced(code), code, describe(verdict))], puzzle.repair(rng)
        prompt = next(templates.conversations(task, history))
        conversations.append([*prompt, {"role": "assistant", "content": _fenced(code)}])
    return conversations


def _fenced(code: str) -> str:
    return f"```python\n{code}\n```"


def _tokenizer(conversations: list[Messages]) -> Any:
    backend = ByteLevelBPETokenizer()
    texts = [
        text for messages in conversations for message in messages for text in message.values()
    ]
    backend.train_from_iterator(texts, vocab_size=512, show_progress=False, special_tokens=[_END])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer, eos_token=_END, chat_template=_CHAT
    )


def _example(tokenizer: Any, messages: Messages) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids, and labels for the answers alone."""
    ids, labels = [], []
    for message in messages:
        role, content = (
            tokenizer.encode(f"{message['role']}:\n"),
            tokenizer.encode(message["content"] + _END),
        )
        ids += role + content
        labels += [_IGNORED] * len(role) + (
            content if message["role"] == "assistant" else [_IGNORED] * len(content)
        )
    return torch.tensor(ids), torch.tensor(labels)
