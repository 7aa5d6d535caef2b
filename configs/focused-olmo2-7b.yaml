# Hardware: 8x80, with configs/accelerate/fsdp2.yaml
extends: [focused, parts/olmo2-7b]
output_dir: runs/focused-olmo2-7b
