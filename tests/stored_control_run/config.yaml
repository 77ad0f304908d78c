output_dir: run
resume: null
seed: 0
loss:
  beta: 0.0
  clip_low: 0.2
  clip_high: 0.2
  normalizer: constant
  passes: 1
  mask_truncated: false
optimizer:
  lr: 0.001
  beta1: 0.9
  beta2: 0.99
  weight_decay: 0.0
  max_grad_norm: null
  schedule: constant
  warmup_steps: 0
strategy:
  name: auto
  offload_optimizer: false
  offload_parameters: false
monitor:
  enabled: true
  stop: false
checkpoint:
  every_n_steps: 1000
  best: true
advantage:
  _target_: lit_mogrpo.callbacks.MOGRPOAdvantage
spec:
  floors: null
  template: null
  profiles: null
  wording: null
  levels: null
  _target_: lit_mogrpo.callbacks.FixedSpec
  weights: null
trainer:
  max_steps: 2
  max_epochs: null
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: auto
  val_check_interval: null
  log_every_n_steps: 1
model:
  name: null
  hidden:
  - 2
data:
  _target_: lit_mogrpo.data.StartsDataModule
  batch_size: 1
  val_size: 2
  val_batch_size: 64
  test_size: null
rollout:
  group_size: 2
  val_group_size: 1
  val_greedy: false
env:
  _target_: lit_mogrpo.control.Bandit
  arms: 3
  std:
  - 10.0
  - 1.0
  - 0.1
  seed: ${seed}
