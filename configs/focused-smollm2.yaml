# `focused` at the size of two CPU cores: SmolLM2-135M on MBPP, for some minutes.
# Hardware: a CPU
extends: [parts/focused, parts/mbpp]
num_generations: [8, 4]
retry_parents: 2
rollout_budget: 16
learning_rate: 1.0e-5
max_steps: 8
output_dir: runs/focused-smollm2
