# @package _global_
defaults:
  - _self_
  - /model: smollm2_135m
  - /data: simplification
  - /rewards: [chrf, flesch]

model:
  name: ???
  prompt_format: auto  # auto, chat, plain
  gradient_checkpointing: false
  micro_batch_tokens: null  # chosen by device
  cuda_paths: null  # any of [graphs, compile, flex]; not yet run on a GPU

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
