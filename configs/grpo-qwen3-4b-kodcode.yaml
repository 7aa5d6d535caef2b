# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [grpo-qwen3-4b, parts/kodcode]
output_dir: runs/grpo-qwen3-4b-kodcode
