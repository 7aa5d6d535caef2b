# Hardware: 1x80
extends: [focused, parts/qwen3-1.7b]
output_dir: runs/focused-qwen3-1.7b
