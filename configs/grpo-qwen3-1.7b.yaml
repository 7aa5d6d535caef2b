# Hardware: 1x80
extends: [grpo, parts/qwen3-1.7b]
output_dir: runs/grpo-qwen3-1.7b
