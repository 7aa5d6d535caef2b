# The whole comparison in miniature, for two CPU cores. It is too small to tell the methods apart.
output_dir: runs/cpu
seeds: [1, 2]
train: {extends: starter, eval_tasks: null, max_steps: 2, use_peft: true, learning_rate: 1.0e-4, save_steps: 1}
backbones:
  smollm2-135m: {}
methods:
  GRPO: {num_generations: [6]}
  MURPHY-MaRS: {num_generations: [2, 2], credit: mars}
evaluation: {tasks: "starter:test", iterations: 3}
