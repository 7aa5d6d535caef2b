"""What a run will take, worked out before it starts: devices, memory and budgets."""
