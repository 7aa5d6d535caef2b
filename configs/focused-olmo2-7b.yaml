extends: [focused, parts/olmo2-7b]
output_dir: runs/focused-olmo2-7b
