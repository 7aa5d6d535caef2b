# The comparison on the sets of the paper's later version, up to Iter-5. We could not read that version's
# figures, so none are quoted. The splits are our assumptions: MBPP's 500 test tasks, and what v6 added.
extends: paper  # with the paper's own `reward: fraction` and `train_feedback: all`
output_dir: runs/paper-latest
evaluation:
  tasks: [humaneval, "mbpp:test", "livecodebench:v6"]
  iterations: 5
  repeats: 3
  temperature: 0.6
  top_p: 0.95
published: null
