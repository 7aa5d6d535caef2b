# murphy train --config examples/sql.yaml
extends: starter
model_name_or_path: ibm-granite/granite-4.0-350m
environment: sql.py:Sql
train_tasks: examples/sql.jsonl:train
eval_tasks: examples/sql.jsonl:test
max_completion_length: 384
max_tool_calls: 3
output_dir: runs/sql
