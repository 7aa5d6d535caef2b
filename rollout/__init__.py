"""Samplers, prompts, and the tree of attempts."""
