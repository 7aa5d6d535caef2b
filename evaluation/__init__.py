"""The refinement loop, its settings, and the results that it stores."""
