# A few minutes on two CPU cores. It shows that everything works; it is too short to show learning.
# Hardware: a CPU
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_tasks: starter:train
eval_tasks: starter:test
num_generations: [4, 2]
prompts_per_step: 2
max_completion_length: 96
max_context_length: 2048
feedback_budget: 400
max_steps: 3
learning_rate: 1.0e-5
output_dir: runs/starter
