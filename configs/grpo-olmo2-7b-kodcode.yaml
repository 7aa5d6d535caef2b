extends: [grpo-olmo2-7b, parts/kodcode]
output_dir: runs/grpo-olmo2-7b-kodcode
