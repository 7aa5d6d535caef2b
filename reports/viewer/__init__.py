"""A local web page for browsing runs and evaluations."""
