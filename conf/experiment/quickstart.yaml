# @package _global_
# SmolLM2-135M-Instruct learns to simplify English, in a few minutes on two cores.
defaults:
  - override /model: smollm2_135m
  - override /data: simplification
  - override /rewards: [chrf, flesch]

data:
  batch_size: 2
  val_size: 48
  val_batch_size: 16
rollout:
  val_group_size: 4
  max_new_tokens: 32
optimizer:
  lr: 2.0e-5
trainer:
  max_steps: 40
