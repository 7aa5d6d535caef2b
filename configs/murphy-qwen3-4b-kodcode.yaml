extends: [murphy-qwen3-4b, parts/kodcode]
output_dir: runs/murphy-qwen3-4b-kodcode
