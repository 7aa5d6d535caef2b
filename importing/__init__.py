"""Makes tasks of a Python project's functions, with its own tests. Nothing here runs its code."""
