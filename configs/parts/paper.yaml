# What the GRPO and MURPHY recipes share. The learning rate, the KL weight and the evaluation's sampling are the
# paper's, as far as we know them; the rest is our choice.
train_tasks: bigcodebench:train
eval_tasks: bigcodebench:validation
learning_rate: 1.0e-6
beta: 0.04
loss_type: grpo
prompts_per_step: 8
num_train_epochs: 1
eval_steps: 25
save_steps: 25
eval_iterations: 3
eval_temperature: 0.6
eval_top_p: 0.95
eval_repeats: 3
