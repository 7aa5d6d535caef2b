"""What every check works with: a model with random weights, a folder, and a device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from tokenizers import ByteLevelBPETokenizer, pre_tokenizers
from transformers import (
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
    Qwen3Config,
)

from ...models.devices import has_bf16

Finding = tuple[str, str, str]  # `ok` or `FAIL`, the subject, and the figures

_END = "<|end|>"
_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@dataclass(frozen=True)
class Shape:
    """The sizes of a Qwen3 model, and of the work that it is given."""

    hidden_size: int
    intermediate_size: int
    layers: int = 28
    heads: int = 16
    head_size: int = 128
    vocabulary: int = 151936
    group_size: int = 8  # first answers, and retries of each
    answer_tokens: int = 128
    row_tokens: int = 4096

    def config(self) -> Qwen3Config:
        """The model's config, in which two query heads share their keys."""
        return Qwen3Config(
            hidden_size=self.hidden_size,
            intermediate_size=self.intermediate_size,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            num_key_value_heads=self.heads // 2,
            head_dim=self.head_size,
            vocab_size=self.vocabulary,
            tie_word_embeddings=True,
        )


SHAPES = {
    "Qwen3-1.7B": Shape(hidden_size=2048, intermediate_size=6144),
    "Qwen3-0.6B": Shape(hidden_size=1024, intermediate_size=3072),
    "tiny": Shape(  # for a CPU
        hidden_size=128,
        intermediate_size=128,
        layers=2,
        heads=4,
        head_size=32,
        vocabulary=320,
        group_size=2,
        answer_tokens=6,
        row_tokens=768,
    ),
}


@dataclass(frozen=True)
class Setting:
    """The checks share the model in `folder`. Each may write what it likes under `work`."""

    folder: Path
    shape: Shape
    second_gpu: str = ""  # as CUDA_VISIBLE_DEVICES names it; this process does not see it

    @property
    def work(self) -> Path:
        """Whoever started the check removes it afterwards."""
        return self.folder / "work"

    @property
    def device(self) -> torch.device:
        """Where the checks compute."""
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @property
    def bf16(self) -> bool:
        """Whether they compute in bf16, as training does on a GPU that can."""
        return self.device.type == "cpu" or has_bf16()

    def model_path(self) -> Path:
        """The first call makes the model."""
        path, staged = self.folder / "model", self.work / "model"
        with FileLock(self.folder / "model.lock"):  # two ranks may both be first
            if not path.exists():
                save_random_model(self.shape.config(), staged, self.device)
                staged.rename(path)
        return path


def judged(passes: bool, subject: str, text: str) -> Finding:
    """A check's outcome."""
    return "ok" if passes else "FAIL", subject, text


def save_random_model(config: PreTrainedConfig, folder: Path, device: torch.device) -> None:
    """Seeded weights in bf16, made on `device`, and a tokenizer that has one token a byte."""
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    _byte_tokenizer().save_pretrained(folder)


def _byte_tokenizer() -> PreTrainedTokenizerFast:
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend: Any = ByteLevelBPETokenizer(dict(zip(symbols, range(256), strict=True)), [])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE
    )
