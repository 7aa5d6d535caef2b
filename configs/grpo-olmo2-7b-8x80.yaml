# Full fine-tuning on eight 80 GB cards.
# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: grpo-olmo2-7b
pack_tokens: 8192
vllm_gpu_memory_utilization: 0.45
output_dir: runs/grpo-olmo2-7b-8x80
