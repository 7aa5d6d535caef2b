# murphy train --config examples/curriculum.yaml
extends: starter
task_sampler: curriculum.py:HalfSolved(floor=0.05)
output_dir: runs/curriculum
