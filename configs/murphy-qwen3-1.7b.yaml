# Hardware: 1x80
extends: [murphy, parts/qwen3-1.7b]
output_dir: runs/murphy-qwen3-1.7b
