# LoRA on one 80 GB card.
# Hardware: 1x80
extends: [murphy-qwen3-4b, parts/lora]
pack_tokens: 8192
vllm_gpu_memory_utilization: 0.55
output_dir: runs/murphy-qwen3-4b-1x80
