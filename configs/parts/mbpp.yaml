# SmolLM2-135M on MBPP, at the size of a CPU core, for any method.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
train_tasks: mbpp:train
response_prefix: "```python\n"
retry_view: feedback  # shown its failed code, the model would write it again
feedback_budget: 400
max_completion_length: 128
max_context_length: 2048
temperature: 0.8
loss_type: dapo
prompts_per_step: 4
