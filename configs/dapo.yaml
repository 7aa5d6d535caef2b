# DAPO (arXiv 2503.14476): a higher upper clip, a loss over tokens, dynamic sampling, an overlong penalty, no KL term.
# A step may be refilled twice, so a prompt's place in it costs at most 3 x 24 = 72 answers.
# Hardware: 1x80
extends: [parts/paper, parts/qwen3-1.7b]
num_generations: [24]
reward: binary
loss_type: dapo
epsilon_high: 0.28
beta: 0.0
dynamic_sampling: true
dynamic_sampling_rounds: 2
overlong_buffer: 256
output_dir: runs/dapo
