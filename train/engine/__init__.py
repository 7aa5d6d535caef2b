"""Turns examples into a gradient: packing, the forward pass, ranks and weights."""
