# Full fine-tuning on one 80 GB card.
# Hardware: 1x80
extends: murphy-qwen3-1.7b
pack_tokens: 8192
vllm_gpu_memory_utilization: 0.35
output_dir: runs/murphy-qwen3-1.7b-1x80
