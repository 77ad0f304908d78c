# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - advantage: mo_grpo
  - spec: fixed
  - trainer: default
  - strategy: auto
  - logger: null
  - task: language
  - experiment: null  # quickstart, unless the command names an experiment, task, data or env
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

output_dir: null  # a new folder under runs/
resume: null  # a run folder or checkpoint; or auto, for the run in output_dir if there is one
seed: 0

loss:
  beta: 0.04
  clip_low: 0.2
  clip_high: 0.2
  normalizer: sequence  # sequence, token, constant
  passes: 1
  mask_truncated: false

optimizer:
  lr: 1.0e-5
  beta1: 0.9
  beta2: 0.99
  weight_decay: 0.0
  max_grad_norm: 1.0
  schedule: constant  # constant, linear, cosine
  warmup_steps: 0

strategy:
  name: ???
  offload_optimizer: false
  offload_parameters: false

monitor:
  enabled: true
  stop: false  # end the run when an objective is sacrificed or has no influence

checkpoint:
  every_n_steps: 100  # also at the end; null for none at all
  best: true  # with trainer.val_check_interval, keep the best validation's model too

# The run folder is ours to make, so Hydra writes nothing.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/multirun/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
