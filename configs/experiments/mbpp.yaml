# Does a pretrained model get better on real tasks? SmolLM2-135M on MBPP, with 16 answers a prompt, on one core a job.
# The settings were chosen on mbpp:validation; docs/mbpp.md has those pilots.
output_dir: runs/mbpp
seeds: [1, 2, 3]
train:
  extends: parts/mbpp
  templates: ../templates/quickstart.yaml
  prompts_per_step: 8
  max_steps: 24
  learning_rate: 5.0e-6  # at 2e-5 it soon fits the tasks that it has drawn
  reward_funcs: [signature]  # most groups hold no right answer, and this still ranks them
  reward_weights: [0.5]
  timeout_floor: 2
  save_steps: 6
backbones:
  smollm2-135m: {}
methods:
  GRPO: {num_generations: [16]}
  MURPHY-MaRS: {num_generations: [4, 3], credit: mars}
  Focused: {num_generations: [8, 4], retry_parents: 2, rollout_budget: 16, credit: none, distill_repairs: 0.5}
evaluation:
  tasks: mbpp:test
  iterations: 3
  retry_view: feedback
  feedback_budget: 400
  temperature: 0.6
  top_p: 0.95
  repeats: 3
  timeout: 3
sample_each_seed: true
controls:
  blind: {retry_view: blind}
