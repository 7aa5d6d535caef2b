# Hardware: 1x80
extends: [murphy-qwen3-1.7b, parts/kodcode]
output_dir: runs/murphy-qwen3-1.7b-kodcode
