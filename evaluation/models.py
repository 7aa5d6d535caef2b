"""Opens the model under evaluation: loaded here, or behind an OpenAI-compatible endpoint."""

import contextlib
from collections.abc import Iterator

from ..rollout.endpoint_model import EndpointModel
from ..rollout.sampled_model import SampledModel
from .records import EvalSettings


def endpoint_model(
    model: str, endpoint: str | None, settings: EvalSettings, concurrency: int = 32
) -> EndpointModel | None:
    """The served model, if `model` is a URL or an `endpoint` is named."""
    is_url = model.startswith(("http://", "https://"))
    if not (is_url or endpoint):
        return None
    name = None if is_url else model
    return EndpointModel(endpoint or model, name, settings.sampling, concurrency)


@contextlib.contextmanager
def open_model(
    name: str,
    settings: EvalSettings,
    use_vllm: bool | None = None,
    revision: str | None = None,
    bf16: bool | None = None,
) -> Iterator[SampledModel]:
    """A hub model, a checkpoint or an adapter. `revision` is the hub model's, or the base's."""
    from ..models.devices import check_gpu_is_usable
    from ..models.loading import sampling_dtype
    from ..rollout.fixed_sampler import open_fixed_sampler
    from .trained_files import trained_files

    check_gpu_is_usable()
    files, dtype = trained_files(name, revision), sampling_dtype(bf16)
    facts = files.facts()
    chat_format = facts.chat_format(
        settings.max_completion_length, settings.thinking, settings.max_context_length
    )
    with open_fixed_sampler(files, chat_format.context_length, dtype, use_vllm) as sampler:
        yield SampledModel(sampler, chat_format, settings.sampling)
