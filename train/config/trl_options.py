"""What becomes of each option that `trl.GRPOConfig` has and `MurphyConfig` does not declare.

Where we have the same thing, it is translated to our name. Any other is refused, with what to do
in its place, unless its value asks for what happens here anyway, as `top_p=1.0` does.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from ...common.errors import InputError
from ...common.options import is_same

logger = logging.getLogger(__name__)

_Options = dict[str, Any]


def _renamed(ours: str) -> Callable[[str, Any], _Options]:
    return lambda name, value: {ours: value}


def _unpacked(**our_names: str) -> Callable[[str, Any], _Options]:
    """For an option that is a dict of keywords, of which we have some as options."""

    def translate(name: str, keywords: Any) -> _Options:
        if not isinstance(keywords, Mapping):
            raise InputError(f"{name} must be a mapping, not {keywords!r}")
        if lacking := [key for key in keywords if key not in our_names]:
            known = ", ".join(f"{key} (our `{ours}`)" for key, ours in our_names.items())
            raise InputError(f"{name}: we lack {lacking[0]}, and take only {known}")
        return {our_names[key]: _dtype_as_text(value) for key, value in keywords.items()}

    return translate


def _dtype_as_text(value: Any) -> Any:
    return str(value).removeprefix("torch.") if str(value).startswith("torch.") else value


def _tool_rounds(name: str, rounds: Any) -> _Options:
    logger.warning("%s is taken as max_tool_calls, which counts each call of a turn.", name)
    return {"max_tool_calls": rounds}


def _lacking(names: str, instead: str, *harmless: Any) -> dict[str, tuple[str, tuple[Any, ...]]]:
    return dict.fromkeys(names.split(), (instead, harmless))


TRANSLATED = {
    "chat_template_kwargs": _unpacked(enable_thinking="thinking"),
    "model_init_kwargs": _unpacked(dtype="dtype", torch_dtype="dtype", revision="model_revision"),
    "max_tool_calling_iterations": _tool_rounds,
    "vllm_max_model_length": _renamed("max_context_length"),
    "vllm_importance_sampling_cap": _renamed("vllm_importance_sampling_clip_max"),
}

_PLAIN_SAMPLING = "we lack it: training samples from the whole policy, at `temperature`"
_OWN_LOSS = "we lack it; give a `loss` of your own"
_ENTROPY = "we lack it; examples/entropy_bonus.py has such a `loss`"
_STORED = "every answer is stored in `output_dir`, and `murphy view` shows them"
_OWN_SAMPLER = "we lack it; `use_vllm` chooses between our two samplers"

# By name: what to do in its place, and the values that ask for what happens anyway.
LACKING = {
    **_lacking("generation_batch_size", "use `prompts_per_step`, which counts prompts"),
    **_lacking("steps_per_generation", "use `prompts_per_step` and `num_iterations`"),
    **_lacking("num_generations_eval", "use `eval_repeats`, with an `eval_temperature`", 1),
    **_lacking("max_prompt_length", "use `max_context_length`, for prompt plus answer"),
    **_lacking("pad_to_multiple_of", "nothing is padded; `pack_tokens` sizes a row", "auto"),
    **_lacking("shuffle_dataset", "`task_sampler` decides the order of the tasks", True),
    **_lacking("top_p", f"{_PLAIN_SAMPLING}. Evaluation has `eval_top_p`", 1),
    **_lacking("repetition_penalty", _PLAIN_SAMPLING, 1),
    **_lacking("top_k", _PLAIN_SAMPLING, 0, -1),
    **_lacking("min_p generation_kwargs vllm_structured_outputs_regex", _PLAIN_SAMPLING, 0, {}),
    **_lacking("cache_implementation transformers_continuous_batching_config", _OWN_SAMPLER),
    **_lacking("use_transformers_continuous_batching use_transformers_paged", _OWN_SAMPLER, False),
    **_lacking("ds3_gather_for_generation", "we lack it: a sampler has whole weights", True),
    **_lacking("vllm_server_host vllm_server_port", "use `vllm_server_base_url`"),
    **_lacking("vllm_model_impl", "give `model_impl` in `vllm_engine_kwargs`", "vllm"),
    **_lacking("vllm_tensor_parallel_size", "give it to a server: `vllm_server_base_url`", 1),
    **_lacking(
        "vllm_importance_sampling_mode vllm_importance_sampling_clip_min",
        "we lack it: each token's weight is truncated at `vllm_importance_sampling_clip_max`",
        "token_truncate",
    ),
    **_lacking(
        "multi_objective_aggregation",
        "we lack it: rewards are summed by `reward_weights`, and then normalised",
        "sum_then_normalize",
    ),
    **_lacking("delta off_policy_mask_threshold", _OWN_LOSS),
    **_lacking("sapo_temperature_neg sapo_temperature_pos", _OWN_LOSS),
    **_lacking("vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg", _OWN_LOSS),
    **_lacking("top_entropy_quantile", _OWN_LOSS, 1),
    **_lacking("entropy_coef use_adaptive_entropy", _ENTROPY, 0),
    **_lacking("entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target", _ENTROPY),
    **_lacking("router_aux_loss_coef", "we lack it: no loss balances the experts", 0),
    **_lacking(
        "sync_ref_model ref_model_mixup_alpha ref_model_sync_steps",
        "we lack it: the reference is the model that the run started from",
        False,
    ),
    **_lacking("disable_dropout", "dropout is always off, but for `lora_dropout`", True),
    **_lacking("cast_lm_head_to_fp32", "we lack it; `bf16: false` computes all in float32", False),
    **_lacking("trust_remote_code", "we lack it: a model must be one of transformers' own", False),
    **_lacking("log_completions log_multimodal log_unique_prompts", _STORED, True, False),
    **_lacking("num_completions_to_print log_completions_hub_repo", _STORED, 0),
}
TRL_OPTIONS = (*TRANSLATED, *LACKING)

# We have these under TRL's names. But None means no limit there, and the default here.
_ALWAYS_LIMITED = ("max_completion_length", "vllm_importance_sampling_clip_max")


def in_our_names(options: Mapping[str, Any]) -> _Options:
    """The same options, with none left that only TRL has."""
    ours = {name: value for name, value in options.items() if name not in TRL_OPTIONS}
    for name, value in options.items():
        if value is None:
            if name in _ALWAYS_LIMITED:
                raise InputError(f"{name} must be a number; we lack a way to leave it unlimited")
        elif name in LACKING:
            instead, harmless = LACKING[name]
            if value not in harmless:
                raise InputError(f"TRL's {name} is not supported: {instead}")
        elif name in TRANSLATED:
            for our_name, meant in TRANSLATED[name](name, value).items():
                if not is_same(ours.setdefault(our_name, meant), meant):
                    raise InputError(f"{name} contradicts {our_name}; keep one")
    return ours
