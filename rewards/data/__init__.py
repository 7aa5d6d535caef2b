"""The pinned libraries of BigCodeBench's task environment."""
