# The paper's comparison: 3 backbones, each as Base, GRPO and MURPHY, trained on KodCode and evaluated on Hard.
output_dir: runs/paper
launcher: [accelerate, launch, --config_file, "{configs}/accelerate/fsdp2.yaml"]
seeds: [1, 2, 3]
train:
  extends: [parts/paper, parts/kodcode]
  vllm_enable_sleep_mode: true
  # The paper's own settings. They pay for constants, and for copying the values that feedback shows.
  reward: fraction
  train_feedback: all
backbones:
  qwen3-1.7b: {extends: parts/qwen3-1.7b}
  qwen3-4b: {extends: parts/qwen3-4b}
  olmo2-7b: {extends: parts/olmo2-7b}
methods:
  GRPO: {num_generations: [72]}
  MURPHY-MaRS: {num_generations: [8, 8], credit: mars}
evaluation: {tasks: bigcodebench-hard, iterations: 3, repeats: 3, temperature: 0.6, top_p: 0.95}
published: figures/murphy.yaml
