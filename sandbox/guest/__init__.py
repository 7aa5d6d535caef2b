"""Code that runs in the task environment: standard library only, Python 3.10 or later."""
