# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [focused, parts/qwen3-4b]
output_dir: runs/focused-qwen3-4b
