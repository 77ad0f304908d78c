# @package _global_
# Table 2 of the paper.
defaults:
  - override /task: control

env:
  id: mo-reacher-v5
  per_step: true
data:
  batch_size: 2
  val_size: 128
optimizer:
  lr: 3.0e-3
  max_grad_norm: null
trainer:
  max_steps: 300
