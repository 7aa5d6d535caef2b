"""Opens a sampler for a stored model, whose weights do not change while it samples."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from ..models.loading import ModelFiles, wants_vllm
from .samplers.base import Sampler
from .samplers.transformers_sampler import TransformersSampler
from .samplers.vllm_sampler import VllmSampler


@contextlib.contextmanager
def open_fixed_sampler(
    files: ModelFiles, context: int, dtype: torch.dtype, use_vllm: bool | None
) -> Iterator[Sampler]:
    """vLLM in this process if it is wanted, and otherwise the transformers sampler."""
    with contextlib.ExitStack() as stack:
        sampler: Sampler
        if wants_vllm(use_vllm):
            path = files.base
            if not files.loads_as_stored(dtype):
                path = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="murphy-merged-"))
                )
                files.save_merged(path, dtype)
            sampler = VllmSampler(str(path), context, dtype, memory_share=0.85)
        else:
            device = "cuda" if torch.cuda.is_available() else "cpu"
            sampler = TransformersSampler(files.load(dtype, merged=False).to(device), is_fixed=True)
        stack.callback(sampler.close)
        yield sampler
