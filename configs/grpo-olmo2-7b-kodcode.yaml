# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [grpo-olmo2-7b, parts/kodcode]
output_dir: runs/grpo-olmo2-7b-kodcode
