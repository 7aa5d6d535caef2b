model_name_or_path: Qwen/Qwen3-4B
thinking: false
max_completion_length: 1280
max_context_length: 8192
