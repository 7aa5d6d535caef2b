# Our best combination, in at most 72 answers: 36 first ones, and 9 retries for each of 4 distinct failures.
# docs/methods.md has the evidence for each line. The sizes are those of the trials there, scaled up.
num_generations: [36, 9]
retry_parents: 4
rollout_budget: 72
credit: none
distill_repairs: 0.5
retry_view: feedback
train_feedback: visible
reward: informative
