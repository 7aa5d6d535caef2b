# murphy train --config examples/debug_by_printing.yaml
extends: starter
environment: debug_by_printing.py:DebugByPrinting
num_generations: [4, 2, 2]  # an answer, a retry that prints, and a retry that reads the output
max_completion_length: 192
feedback_budget: 800
output_dir: runs/debug_by_printing
