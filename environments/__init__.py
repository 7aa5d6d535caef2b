"""Environments: what a model is asked, which tools it has, and how its attempt is judged."""
