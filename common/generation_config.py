"""Mends a model's generation config, which transformers loads more leniently than it saves.

Our samplers never read it. It only travels with checkpoints and exports.
"""

from typing import Any

# Whether the other settings make sense depends on these.
_MODES = ("do_sample", "num_beams", "use_cache", "return_dict_in_generate")
_FOR_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "typical_p")


def mend_generation_config(model: Any) -> None:
    """Make the model's generation config one that `save_pretrained` accepts.

    A temperature without `do_sample` means that the author wants sampling, as vLLM reads it. Any
    other setting that contradicts the rest had no effect, and is dropped.
    """
    config = getattr(model, "generation_config", None)
    if config is None or _can_be_saved(config):
        return
    settings = config.to_diff_dict()
    if "do_sample" not in settings and any(name in settings for name in _FOR_SAMPLING):
        settings["do_sample"] = True
    mended = type(config)()
    for name in sorted(settings, key=lambda name: name not in _MODES):
        setattr(mended, name, getattr(config, name, None) or settings[name])
        if not _can_be_saved(mended):
            setattr(mended, name, None)
    model.generation_config = mended


def _can_be_saved(config: Any) -> bool:
    try:
        config.validate(strict=True)
    except ValueError:
        return False
    return True
