# Does training help a pretrained model? Sized for two CPU cores. Nothing in it is tuned.
output_dir: runs/smollm2
seeds: [1, 2, 3]
train: {extends: starter, eval_tasks: null, use_peft: true, learning_rate: 3.0e-4, prompts_per_step: 4, max_steps: 8, save_steps: 1}
backbones:
  smollm2-135m: {}
methods:
  GRPO: {num_generations: [12]}
  MURPHY-MaRS: {num_generations: [3, 3], credit: mars}
evaluation: {tasks: "starter:test", iterations: 3, temperature: 0.6, top_p: 0.95, repeats: 4}
