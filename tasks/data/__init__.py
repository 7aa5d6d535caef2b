"""The tasks that ship in the package."""
