# One node of 8 H100s, each with a shard of the model and a vLLM engine that sleeps during the update:
#   murphy launch fsdp2 --config murphy-8xh100
# Hardware: 8x80, with FSDP2
extends: murphy-qwen3-4b
prompts_per_step: 16
pack_tokens: 16384
bf16: true
gradient_checkpointing: true
use_vllm: true
vllm_gpu_memory_utilization: 0.5
vllm_enable_sleep_mode: true
output_dir: runs/murphy-8xh100
