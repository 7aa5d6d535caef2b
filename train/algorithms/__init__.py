"""What is learned from a step's trees. Nothing here knows models, ranks or files."""
