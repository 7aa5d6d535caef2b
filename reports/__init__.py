"""Statistics, comparisons, the report and the viewer. Everything here only reads stored results."""
