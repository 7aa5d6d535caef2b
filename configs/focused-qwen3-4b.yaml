extends: [focused, parts/qwen3-4b]
output_dir: runs/focused-qwen3-4b
