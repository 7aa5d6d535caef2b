# The same, trained on BigCodeBench without Hard and its near-duplicates.
extends: paper
output_dir: runs/paper-bigcodebench
train:
  extends: parts/paper
  vllm_enable_sleep_mode: true
  # The paper's own settings. They pay for constants, and for copying the values that feedback shows.
  reward: fraction
  train_feedback: all
