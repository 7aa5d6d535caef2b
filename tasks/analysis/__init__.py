"""Everything that reads the source of tests: how to split them, their flaws, their examples."""
