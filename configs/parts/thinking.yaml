# Add after a Qwen3 recipe: --config murphy-qwen3-4b parts/thinking
thinking: true
max_completion_length: 8192
max_context_length: 16384
pack_tokens: 16384
