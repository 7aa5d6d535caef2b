# Credit rules and prunings, on the smallest backbone.
extends: paper
output_dir: runs/ablation
train: {extends: [parts/paper, parts/kodcode], vllm_enable_sleep_mode: true}  # with the default reward and feedback
backbones:
  qwen3-1.7b: {extends: parts/qwen3-1.7b}
methods:
  MURPHY-MaRS: {num_generations: [8, 8], credit: mars}
  MURPHY-MeRS: {num_generations: [8, 8], credit: mers}
  no-credit: {num_generations: [8, 8], credit: none}
  MaRS-intra: {num_generations: [8, 8], credit: mars, pruning: intra, prune_keep: 4}
  MaRS-inter: {num_generations: [8, 8], credit: mars, pruning: inter, prune_keep: 4}
