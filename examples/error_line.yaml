# murphy train --config examples/error_line.yaml
extends: starter
retry_view: error_line.py:ErrorLine
output_dir: runs/error_line
