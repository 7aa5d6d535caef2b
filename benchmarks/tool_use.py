"""Shows that training teaches a tiny model to use a tool, on tasks that it has never seen.

    python benchmarks/tool_use.py [--seeds 1 2 3]

Each key has a secret digit, which only the tool `look_up` gives. The model starts by imitating a
careless teacher, on made-up secrets. That teacher often guesses without a call, asks for the wrong
key, or gives up despite the result. The model is then trained on rewards alone, and evaluated at
temperature 1 on held-out keys. In the control, the tool answers every call with `?`.
"""

import argparse
import itertools
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer, pre_tokenizers
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    PreTrainedTokenizerFast,
    Qwen3Config,
    Qwen3ForCausalLM,
    get_cosine_schedule_with_warmup,
)

from murphy.common.files import write_jsonl
from murphy.common.hashing import stable_hash
from murphy.evaluation.runs import RunFolder
from murphy.models.chat_format import ChatFormat
from murphy.rollout.toolbox import tool_schemas
from murphy.train import Environment, MurphyConfig, MurphyTrainer, Outcome, Trial

KEYS = ["".join(pair) for pair in itertools.product("abcdefghijklmnop", repeat=2)]
random.Random(0).shuffle(KEYS)
SPLITS = {"train": KEYS[:180], "validation": KEYS[180:206], "test": KEYS[206:]}

# How often the teacher calls the tool, asks for the right key, and answers with the result.
_CALLS, _RIGHT_KEY, _USES_RESULT = 0.4, 0.6, 0.6
_BATCH, _STEPS, _LEARNING_RATE = 32, 500, 4e-3
_CONTEXT, _IGNORED, _END = 128, -100, "<|end|>"
_CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_BEFORE_KEY = '<tool_call>\n{"name": "look_up", "arguments": {"key": "'
_AFTER_KEY = '"}}\n</tool_call>'
_QUESTION = "Give the secret of "


def look_up(key: str) -> str:
    """Give a key's secret.

    Args:
        key: Two letters.
    """
    return str(stable_hash("secret", key) % 10)


def silent_look_up(key: str) -> str:
    """The control's tool. A model is told the same of it as of `look_up`."""
    return "?"


silent_look_up.__name__, silent_look_up.__doc__ = look_up.__name__, look_up.__doc__


class Secrets(Environment):
    """Solved if the answer is the key's secret."""

    def judge(self, trial: Trial) -> Outcome:
        """Only the final answer counts. A call earns nothing by itself."""
        return Outcome(trial.made == look_up(trial.task.metadata["key"]))


def prepare(folder: Path, seed: int) -> None:
    """Write the task sets, and the model that has imitated the teacher."""
    for split, keys in SPLITS.items():
        rows = [{"prompt": _QUESTION + key, "key": key} for key in keys]
        write_jsonl(folder / f"{split}.jsonl", rows)
    tokenizer = _tokenizer()
    torch.manual_seed(seed)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        eos_token_id=tokenizer.eos_token_id,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        head_dim=16,
        max_position_embeddings=_CONTEXT,
        tie_word_embeddings=True,
        initializer_range=0.1,  # at 0.02, copying comes late
    )
    model = Qwen3ForCausalLM(config)
    _imitate(model, _format(tokenizer), random.Random(seed))
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")


def options(folder: Path, name: str, **changes: Any) -> dict[str, Any]:
    """Those of a run from what `prepare` wrote into the folder."""
    return {
        "model_name_or_path": str(folder / "model"),
        "output_dir": str(folder / name),
        "train_tasks": str(folder / "train.jsonl"),
        "eval_tasks": str(folder / "test.jsonl"),
        "environment": f"{__file__}:Secrets",
        "tools": [f"{__file__}:look_up"],
        "max_tool_calls": 1,
        "num_generations": [8],
        "prompts_per_step": 10,
        "max_completion_length": 24,
        "max_steps": 65,
        "learning_rate": 8e-4,
        "lr_scheduler_type": "linear",
        "eval_iterations": 1,
        "eval_temperature": 1.0,
        "eval_repeats": 4,
        "report_to": "none",
        "use_cpu": True,
        **changes,
    }


def train(folder: Path, name: str, **changes: Any) -> tuple[float, float]:
    """The pass rate on held-out keys before training, and after it."""
    MurphyTrainer(MurphyConfig(**options(folder, name, **changes))).train()
    rows = RunFolder(folder / name).read_metrics()
    return rows[0]["eval/iter_1"], rows[-1]["eval/iter_1"]


def _tokenizer() -> Any:
    """One token a byte, and one for each fixed phrase, so that an attempt is short."""
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend: Any = ByteLevelBPETokenizer(dict(zip(symbols, range(256), strict=True)), [])
    tokenizer: Any = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=_CHAT,
        eos_token=_END,
        pad_token=_END,
        extra_special_tokens=["<|start|>"],
    )
    prompt = tokenizer.decode(_format(tokenizer).encode([{"role": "user", "content": ""}]))
    about_tools = prompt.removeprefix("<|start|>").partition(_END)[0]
    phrases = [about_tools, "user\n", "assistant\n", _QUESTION, _BEFORE_KEY, _AFTER_KEY]
    tokenizer.add_tokens([*phrases, "<tool_response>\n", "\n</tool_response>"])
    return tokenizer


def _format(tokenizer: Any) -> ChatFormat:
    plain = ChatFormat(tokenizer, [tokenizer.eos_token_id], _CONTEXT)
    return plain.with_tools(tool_schemas([look_up]))


def _imitate(model: Any, chat_format: ChatFormat, rng: random.Random) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, fused=True)
    schedule = get_cosine_schedule_with_warmup(optimizer, _STEPS // 20, _STEPS)
    for _ in range(_STEPS):
        lessons = [_lesson(chat_format, rng) for _ in range(_BATCH)]
        ids = pad_sequence([ids for ids, _ in lessons], batch_first=True)
        labels = pad_sequence([labels for _, labels in lessons], True, _IGNORED)
        model(input_ids=ids, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def _lesson(chat_format: ChatFormat, rng: random.Random) -> tuple[torch.Tensor, torch.Tensor]:
    """One attempt of the teacher's: its tokens, and as labels those that it wrote itself."""
    ids: list[int] = []
    labels: list[int] = []

    def read(tokens: list[int]) -> None:
        ids.extend(tokens)
        labels.extend([_IGNORED] * len(tokens))

    def write(text: str) -> None:
        tokens = chat_format.tokenizer.encode(text + _END)
        ids.extend(tokens)
        labels.extend(tokens)

    key = rng.choice(SPLITS["train"])
    secret, answer = rng.choices("0123456789", k=2)
    read(chat_format.encode([{"role": "user", "content": _QUESTION + key}]))
    if rng.random() < _CALLS:
        write(_BEFORE_KEY + (key if rng.random() < _RIGHT_KEY else "zz") + _AFTER_KEY)
        result = {"role": "tool", "name": look_up.__name__, "content": secret}
        read(chat_format.encode_results([result], ids))
        answer = secret if rng.random() < _USES_RESULT else "?"
    write(answer)
    return torch.tensor(ids), torch.tensor(labels)


def main() -> None:
    """Print one line for each seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    args = parser.parse_args()
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as name:
            folder, started = Path(name), time.process_time()
            prepare(folder, seed)
            shared = {"seed": seed, "eval_tasks": str(folder / f"{args.split}.jsonl")}
            before, after = train(folder, "run", **shared)
            seconds = round(time.process_time() - started)
            control = train(folder, "control", tools=[silent_look_up], **shared)
        figures = {"before": before, "after": after, "control": control, "cpu_seconds": seconds}
        print(json.dumps({"seed": seed, **figures}), flush=True)


if __name__ == "__main__":
    main()
