extends: [grpo, parts/qwen3-4b]
output_dir: runs/grpo-qwen3-4b
