extends: [grpo, parts/olmo2-7b]
output_dir: runs/grpo-olmo2-7b
