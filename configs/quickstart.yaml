# What ./quickstart runs: `starter`, set up so that a small model ends its replies and does not repeat itself.
# It takes minutes on two CPU cores, and is too short to show learning.
# Hardware: a CPU
extends: starter
response_prefix: "```python\n"  # a reply is one code block, and ends with it
retry_view: feedback  # shown its failed code, the model would write it again
templates: templates/quickstart.yaml
feedback_budget: 200
max_completion_length: 160
output_dir: runs/quickstart
