# Does a pretrained model get better on real tasks? SmolLM2-135M on MBPP, with 16 answers a prompt, on one core a job.
# Its rates and lengths are not settled, so it evaluates on the validation tasks. Keep it off the test tasks until they are.
output_dir: runs/mbpp
seeds: [1, 2, 3]
train: {extends: parts/mbpp, learning_rate: 2.0e-5, max_steps: 40, save_steps: 5}
backbones:
  smollm2-135m: {}
warm_start: {warm_start: references, learning_rate: 1.0e-4, prompts_per_step: 8, max_steps: 47}  # one epoch
methods:
  GRPO: {num_generations: [16]}
  MURPHY-MaRS: {num_generations: [4, 3], credit: mars}
  Focused: {num_generations: [8, 4], retry_parents: 2, rollout_budget: 16, credit: none, distill_repairs: 0.5}
evaluation: {tasks: "mbpp:validation", iterations: 3, temperature: 0.6, top_p: 0.95, feedback_budget: 400}
controls:
  blind: {methods: [Base, Focused], retry_view: blind}
