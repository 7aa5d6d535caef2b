extends: [murphy, parts/olmo2-7b]
output_dir: runs/murphy-olmo2-7b
