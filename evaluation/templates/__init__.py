"""Pages, styles and scripts of the report and the viewer."""
