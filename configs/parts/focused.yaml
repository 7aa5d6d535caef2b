# Our best combination, in at most 72 answers: 28 first ones, and 11 retries for each of 4 distinct failures.
# The first answers' share and the size of a group of retries follow the synthetic check in docs/learning.md.
num_generations: [28, 11]
retry_parents: 4
rollout_budget: 72
credit: none
distill_repairs: 0.5
retry_view: feedback
