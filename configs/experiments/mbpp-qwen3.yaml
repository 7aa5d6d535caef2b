# `mbpp` for Qwen3-1.7B, with a LoRA adapter on one 24 GB card. It has not been run, and its learning rate is a guess.
# Try other rates with `--evaluation.tasks mbpp:validation` and an `--output_dir` of their own.
extends: mbpp
output_dir: runs/mbpp-qwen3
backbones:
  qwen3-1.7b:
    extends: [parts/qwen3-1.7b, parts/lora]
    learning_rate: 5.0e-5
    max_completion_length: 512
    max_context_length: 4096
    vllm_gpu_memory_utilization: 0.5
