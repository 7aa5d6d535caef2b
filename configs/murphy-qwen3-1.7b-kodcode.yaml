extends: [murphy-qwen3-1.7b, parts/kodcode]
output_dir: runs/murphy-qwen3-1.7b-kodcode
