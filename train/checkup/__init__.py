"""The checks of `murphy doctor --gpu`. They take the GPU if there is one, and else the CPU."""
