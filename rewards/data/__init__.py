"""The pinned libraries of BigCodeBench's runtime."""
