# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [murphy, parts/qwen3-4b]
output_dir: runs/murphy-qwen3-4b
