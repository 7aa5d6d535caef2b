"""Experiments: several methods, models and seeds, read into jobs."""
