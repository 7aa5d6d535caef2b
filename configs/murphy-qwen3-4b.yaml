extends: [murphy, parts/qwen3-4b]
output_dir: runs/murphy-qwen3-4b
