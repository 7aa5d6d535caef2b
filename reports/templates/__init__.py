"""The HTML report's template."""
