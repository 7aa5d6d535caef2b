# SDPO (arXiv 2601.20802): the model, shown feedback and a passing sibling, is its own teacher. It has no retries.
# Hardware: 1x80
extends: [parts/paper, parts/qwen3-1.7b]
num_generations: [72]
algorithm: sdpo
teacher: ema
reward: binary
beta: 0.0
output_dir: runs/sdpo
