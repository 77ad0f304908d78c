# @package _global_
# Section 5.1 of the paper.
defaults:
  - override /task: control
  - override /env: bandit

data:
  batch_size: 1
  val_size: 16
rollout:
  val_group_size: 16
optimizer:
  lr: 1.0e-3
  max_grad_norm: null
trainer:
  max_steps: 5000
  log_every_n_steps: 100
checkpoint:
  every_n_steps: 1000
