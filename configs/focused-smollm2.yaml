# `focused` at the size of two CPU cores: SmolLM2-135M on MBPP, for some minutes.
# Hardware: a CPU
extends: parts/focused
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_tasks: mbpp:train
num_generations: [8, 4]
retry_parents: 2
rollout_budget: 16
response_prefix: "```python\n"
prompts_per_step: 4
max_completion_length: 128
max_context_length: 2048
feedback_budget: 400
temperature: 0.8
loss_type: dapo
learning_rate: 1.0e-5
max_steps: 8
output_dir: runs/focused-smollm2
