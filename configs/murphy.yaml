# 8 answers, and 8 retries for each failed one: at most 72.
# Hardware: 1x80
extends: [parts/paper, parts/qwen3-1.7b]
num_generations: [8, 8]
credit: mars
output_dir: runs/murphy
