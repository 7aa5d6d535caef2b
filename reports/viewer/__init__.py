"""A local web page for browsing a run's trees."""
