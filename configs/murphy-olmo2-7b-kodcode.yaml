# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [murphy-olmo2-7b, parts/kodcode]
output_dir: runs/murphy-olmo2-7b-kodcode
