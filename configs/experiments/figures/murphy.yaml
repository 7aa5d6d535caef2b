source: MURPHY (arXiv 2511.07833), as a public leaderboard lists it
note: That these figures are on BigCodeBench-Hard, and which tests were visible there, are our assumptions.
figures:  # pass@1 in percent, by iteration, with 72 rollouts a prompt
  Qwen/Qwen3-1.7B:
    Base: {1: 7.20, 3: 18.24}
    GRPO: {1: 10.58, 3: 20.49}
    MURPHY-MaRS: {1: 6.98, 3: 20.25}
  Qwen/Qwen3-4B:
    Base: {1: 17.56, 3: 36.03}
    GRPO: {1: 20.95, 3: 39.64}
    MURPHY-MaRS: {1: 22.52, 3: 41.44}
  allenai/OLMo-2-1124-7B-Instruct:
    Base: {1: 1.35, 3: 3.72}
    GRPO: {1: 0.68, 3: 2.70}
    MURPHY-MaRS: {1: 1.80, 3: 3.38}
