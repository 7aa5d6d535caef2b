# Hardware: 1x80
extends: [grpo-qwen3-1.7b, parts/kodcode]
output_dir: runs/grpo-qwen3-1.7b-kodcode
