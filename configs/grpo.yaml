# One turn of 72 answers: the baseline with the same budget as MURPHY.
# Hardware: 1x80
extends: [parts/paper, parts/qwen3-1.7b]
num_generations: [72]
output_dir: runs/grpo
