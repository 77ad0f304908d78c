# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - model: smollm2_135m
  - data: simplification
  - rewards: [chrf, flesch]
  - advantage: mo_grpo
  - spec: fixed
  - trainer: default
  - strategy: auto
  - experiment: null  # quickstart, unless the command names an experiment or data
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

output_dir: null  # a new folder under runs/
resume: null  # a run folder or checkpoint; or auto, for the run in output_dir if there is one
seed: 0

model:
  name: ???
  prompt_format: auto  # auto, chat, plain
  gradient_checkpointing: false
  micro_batch_tokens: null  # chosen by device

lora:
  rank: null  # train all weights
  alpha: null  # the rank
  target_modules: null  # every linear layer but the head
  merge: false

data:
  batch_size: 4  # prompts per rank and step
  val_size: null  # 64, or a fifth of the prompts if that is fewer
  val_batch_size: 64
  test_size: null  # the whole test split
  template: null
  seed: ${seed}

rollout:
  group_size: 8
  val_group_size: 1
  max_new_tokens: 96
  temperature: 0.7
  top_k: null
  top_p: 1.0

scoring:
  timeout: 600.0  # seconds per reward and batch
  on_timeout: error  # error, missing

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
  help:
    app_name: mogrpo-train
