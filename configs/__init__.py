"""Recipes, experiments and accelerate configs."""
