"""The starter tasks and the pinned task environment."""
