"""The refinement loop, statistics and reports."""
