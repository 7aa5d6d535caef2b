"""A run around the engine: its folder, services, checkpoints and log."""
