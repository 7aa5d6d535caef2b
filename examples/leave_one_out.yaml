# murphy train --config examples/leave_one_out.yaml
extends: starter
algorithm: leave_one_out.py:LeaveOneOut
output_dir: runs/leave_one_out
