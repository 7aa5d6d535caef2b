# Our best combination, in at most 72 answers: 36 first ones, and 9 retries for each of 4 distinct failures.
# The sizes are those of the synthetic check in docs/learning.md, scaled up.
num_generations: [36, 9]
retry_parents: 4
rollout_budget: 72
credit: none
distill_repairs: 0.5
retry_view: feedback
train_feedback: visible
reward: informative
