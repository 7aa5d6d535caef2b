# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [grpo, parts/olmo2-7b]
output_dir: runs/grpo-olmo2-7b
