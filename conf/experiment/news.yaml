# @package _global_
# Faithful against readable, on a CPU. Copying the sentence is the easy way to a high chrF.
defaults:
  - override /model: smollm2_135m
  - override /data: news
  - override /rewards: [chrf, flesch]
  - _self_

rewards:
  chrf:
    column: source
data:
  batch_size: 2
  val_size: 64
  val_batch_size: 32
rollout:
  val_group_size: 2
  max_new_tokens: 40
optimizer:
  lr: 3.0e-5
trainer:
  max_steps: 30
