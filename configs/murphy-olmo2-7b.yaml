# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [murphy, parts/olmo2-7b]
output_dir: runs/murphy-olmo2-7b
