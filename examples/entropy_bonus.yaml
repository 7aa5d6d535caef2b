# murphy train --config examples/entropy_bonus.yaml
extends: starter
loss:
  name: entropy_bonus.py:EntropyBonus
  bonus: 1e-3
output_dir: runs/entropy_bonus
