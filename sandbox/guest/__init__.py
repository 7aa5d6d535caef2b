"""Code that runs in the runtime: standard library only, Python 3.10 or later."""
