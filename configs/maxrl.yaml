# MaxRL (arXiv 2602.02710): advantages are divided by the mean reward, which weights hard tasks up.
# Hardware: 1x80
extends: [parts/paper, parts/qwen3-1.7b]
num_generations: [72]
algorithm: maxrl
reward: binary
output_dir: runs/maxrl
