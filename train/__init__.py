"""Credit, pruning, packing, the loss and the trainer."""
