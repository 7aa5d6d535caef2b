# murphy train --config examples/guess.yaml
extends: starter
model_name_or_path: ibm-granite/granite-4.0-350m
environment_factory: guess.py:Guess
train_tasks: examples/guess.jsonl:train
eval_tasks: examples/guess.jsonl:test
max_completion_length: 384
max_tool_calls: 4
output_dir: runs/guess
