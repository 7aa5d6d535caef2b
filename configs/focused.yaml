# MURPHY's budget, spent on more first answers and on distinct failures.
# Hardware: 1x80
extends: [parts/paper, parts/qwen3-1.7b, parts/focused]
output_dir: runs/focused
