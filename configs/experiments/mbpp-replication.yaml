# One comparison of `mbpp` again, on new seeds: does GRPO beat Base at Iter-1?
# GRPO is the method that gained most in the pilots. No run of `mbpp` counts here, and no seed is added afterwards.
extends: mbpp
output_dir: runs/mbpp-replication
seeds: [4, 5, 6, 7]
methods:
  GRPO: {num_generations: [16]}
evaluation:
  tasks: mbpp:test
  iterations: 1
  temperature: 0.6
  top_p: 0.95
  repeats: 3
  timeout: 3
controls: {}
