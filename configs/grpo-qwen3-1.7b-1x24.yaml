# LoRA on one 24 GB card.
# Hardware: 1x24
extends: [grpo-qwen3-1.7b, parts/lora]
vllm_gpu_memory_utilization: 0.5
output_dir: runs/grpo-qwen3-1.7b-1x24
