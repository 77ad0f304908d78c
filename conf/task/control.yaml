# @package _global_
# Every key is described in docs/control.md.
defaults:
  - _self_
  - /env: gym

model:
  name: null  # a new network; or the model/ of a run
  hidden: [64, 64, 64]

data:
  _target_: lit_mogrpo.data.StartsDataModule
  batch_size: 4  # groups per rank and step
  val_size: 64
  val_batch_size: 64
  test_size: null  # for mogrpo-eval: 256 starts, or fewer in a large sweep

rollout:
  group_size: 8
  val_group_size: 1
  val_greedy: false

loss:
  beta: 0.0
  normalizer: constant  # the others favour short or long episodes

optimizer:
  lr: 3.0e-3

trainer:
  accelerator: cpu  # environments run there, and the network is tiny
  log_every_n_steps: 1
