# @package _global_
# One policy learns a front of six nutrients, from weights that are drawn anew for each group.
defaults:
  - override /task: control
  - override /spec: dirichlet_sparse

env:
  id: fruit-tree-v0
  reward_names: [protein, carbs, fats, vitamins, minerals, water]
  max_steps: 7  # the deepest tree
model:
  hidden: [128, 128]
data:
  batch_size: 128
  val_size: 128
  val_batch_size: 128
rollout:
  val_greedy: true
loss:
  beta: 1.0  # keeps every leaf in play until the weights have been told apart
optimizer:
  lr: 1.0e-2
  schedule: linear
trainer:
  max_steps: 600
  log_every_n_steps: 50
