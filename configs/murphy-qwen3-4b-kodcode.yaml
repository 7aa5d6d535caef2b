# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [murphy-qwen3-4b, parts/kodcode]
output_dir: runs/murphy-qwen3-4b-kodcode
