# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [grpo, parts/qwen3-4b]
output_dir: runs/grpo-qwen3-4b
