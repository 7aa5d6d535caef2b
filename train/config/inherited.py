"""What becomes of each option of `transformers.TrainingArguments` and `trl.ModelConfig`.

Each works or is refused. One that a later version of those libraries adds is refused until it is
entered here. Those whose defaults differ are declared in `MurphyConfig` instead.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from transformers.trainer_pt_utils import AcceleratorConfig

from ...common.options import Condition, Declaration
from .sampler_options import GPU

PEFT = Condition("`use_peft`", lambda args: args.use_peft)
_FOUR_BIT = Condition("`load_in_4bit`", lambda args: args.load_in_4bit)
_TRACKIO = Condition("`report_to: trackio`", lambda args: "trackio" in str(args.report_to))
_ACCELERATOR = AcceleratorConfig().to_dict()
# Once a device is set up, the stored form lacks one key.
_STORED = {name: _ACCELERATOR[name] for name in _ACCELERATOR if name != "use_configured_state"}
BelowOne = Annotated[float, Field(ge=0, lt=1)]
_NO_IS_TEXT = BeforeValidator(lambda value: "no" if value is False else value)  # for YAML
_SAVING = Annotated[Literal["steps", "best", "no"], _NO_IS_TEXT]
_EVALUATING = Annotated[Literal["steps", "no"], _NO_IS_TEXT]


def _working(names: str, **declared: Any) -> dict[str, Declaration]:
    return dict.fromkeys(names.split(), Declaration(**declared))


def _refused(names: str, why: str, *same_as_default: Any) -> dict[str, Declaration]:
    return _working(names, refused=why, same_as_default=same_as_default)


_BATCHING = (
    "a step is `prompts_per_step` prompts over all devices, and `pack_tokens` bounds the memory"
)
_EVALUATION = "evaluation is the refinement loop over `eval_tasks`"
_NO_LOADER = "there is no data loader; `task_sampler` chooses the tasks"
_LOGGING = "every step is logged, as it is"
_SYNC = "the samplers could not be given such weights"
_UPLOAD = "the model is uploaded once, when the run is finished"
_PUSH = Condition("`push_to_hub`", lambda args: args.push_to_hub)
_RANKED = Condition(
    "`metric_for_best_model` or `load_best_model_at_end`", lambda args: args.metric_for_best_model
)

UNKNOWN = Declaration(refused="this trainer has not been tested with it")
INHERITED = {
    # These decide what a run computes.
    **_working("model_name_or_path model_revision dtype seed lr_scheduler_kwargs"),
    **_working("optim optim_args optim_target_modules use_peft"),
    **_working("warmup_steps weight_decay adam_epsilon", rule=NonNegativeFloat),
    **_working("max_grad_norm", rule=Annotated[float, Field(allow_inf_nan=True)]),
    **_working("adam_beta1 adam_beta2", rule=BelowOne),
    **_working("lora_r", rule=PositiveInt, needs=(PEFT,)),
    **_working("lora_alpha lora_target_modules lora_target_parameters use_rslora", needs=(PEFT,)),
    **_working("load_in_4bit", needs=(PEFT, GPU)),
    **_working(
        "bnb_4bit_quant_type use_bnb_nested_quant bnb_4bit_quant_storage", needs=(_FOUR_BIT,)
    ),
    # These may change on resume; `max_steps` only if the learning rate's schedule is constant.
    **_working("max_steps resume_from_checkpoint load_best_model_at_end", may_change=True),
    **_working("save_strategy", rule=_SAVING, may_change=True),
    **_working("eval_strategy", rule=_EVALUATING, may_change=True),
    **_working("greater_is_better", needs=(_RANKED,), may_change=True),
    **_working("eval_steps", rule=PositiveFloat | None, may_change=True),
    **_working("eval_delay", rule=NonNegativeFloat, may_change=True),
    **_working("use_cpu fp16 tf32 full_determinism gradient_checkpointing_kwargs", may_change=True),
    **_working("fsdp fsdp_config deepspeed local_rank", may_change=True),
    **_working("ddp_backend ddp_bucket_cap_mb ddp_find_unused_parameters", may_change=True),
    **_working("run_name project disable_tqdm skip_memory_metrics", may_change=True),
    **_working("log_level log_level_replica log_on_each_node", may_change=True),
    **_working("restore_callback_states_from_checkpoint push_to_hub", may_change=True),
    **_working("hub_model_id hub_private_repo hub_revision", needs=(_PUSH,), may_change=True),
    **_working(
        "trackio_space_id trackio_bucket_id trackio_static_space_id",
        needs=(_TRACKIO,),
        may_change=True,
    ),
    # These are refused, but for the values that say what happens anyway.
    **_refused("per_device_train_batch_size", _BATCHING),
    **_refused("gradient_accumulation_steps", _BATCHING, 1),
    **_refused("per_device_eval_batch_size auto_find_batch_size", _BATCHING),
    **_refused("torch_empty_cache_steps", _BATCHING),
    **_refused("accelerator_config", _BATCHING, {}, AcceleratorConfig(), _ACCELERATOR, _STORED),
    **_refused("use_dora lora_modules_to_save load_in_8bit", _SYNC),
    **_refused("lora_task_type", "only causal language models are trained", "CAUSAL_LM"),
    **_refused("logging_strategy", _LOGGING, "steps"),
    **_refused("logging_first_step", _LOGGING, True),
    **_refused("logging_nan_inf_filter", _LOGGING, False),
    **_refused("include_num_input_tokens_seen", "tokens are counted under `tokens/`", False),
    **_refused("data_seed", "`seed` decides the order of the tasks"),
    **_refused("train_sampling_strategy", _NO_LOADER, "random"),
    **_refused("length_column_name label_names", _NO_LOADER),
    **_refused("dataloader_drop_last dataloader_num_workers", _NO_LOADER),
    **_refused("dataloader_in_order", _NO_LOADER, True),
    **_refused("dataloader_persistent_workers dataloader_prefetch_factor", _NO_LOADER),
    **_refused("dataloader_multiprocessing_context", _NO_LOADER),
    **_refused("dataloader_pin_memory remove_unused_columns", _NO_LOADER, False, True),
    **_refused("ignore_data_skip", "a run continues with the tasks that were to come next"),
    **_refused("do_train do_eval eval_on_start", _EVALUATION, True),
    **_refused("do_predict prediction_loss_only bf16_full_eval fp16_full_eval", _EVALUATION),
    **_refused("eval_do_concat_batches eval_use_gather_object batch_eval_metrics", _EVALUATION),
    **_refused("eval_accumulation_steps include_for_metrics", _EVALUATION),
    **_refused("save_only_model", "a checkpoint must be able to continue the run"),
    **_refused("save_on_each_node", "all ranks must see one `output_dir`"),
    **_refused("enable_jit_checkpoint", "SIGTERM already makes a run save"),
    **_refused("attn_implementation use_cache", "packing brings its own attention"),
    **_refused("use_liger_kernel liger_kernel_config", "packing brings its own head"),
    **_refused("neftune_noise_alpha", "it would change the policy"),
    **_refused("label_smoothing_factor", "`loss` decides that"),
    **_refused("average_tokens_across_devices", "`loss` decides that", True),
    **_refused(
        "torch_compile torch_compile_backend torch_compile_mode ddp_static_graph",
        "rows change shape at every step",
    ),
    **_refused("hub_strategy", _UPLOAD, "end"),
    **_refused("hub_always_push", _UPLOAD),
    **_refused("hub_token", "log in with `hf auth login`, or set HF_TOKEN", "<HUB_TOKEN>"),
    **_refused("parallelism_config", "only data parallelism is supported"),
    **_refused("ddp_broadcast_buffers", "ranks sample different amounts, and would hang", False),
    **_refused("debug", "its hooks do not know packed rows", [], None),
}
