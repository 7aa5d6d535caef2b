"""Runs a project's own tests in a private copy of it, with the answer in one function's place."""
