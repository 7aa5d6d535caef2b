model_name_or_path: allenai/OLMo-2-1124-7B-Instruct
thinking: false
max_completion_length: 1280
max_context_length: 4096
