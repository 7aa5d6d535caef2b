# murphy train --config examples/best_failure.yaml
extends: starter
allocation: best_failure.py:BestFailure
num_generations: [4, 4]
output_dir: runs/best_failure
