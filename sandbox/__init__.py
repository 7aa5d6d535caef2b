"""Runs untrusted Python against tests. Knows no tasks, models or HTTP."""
