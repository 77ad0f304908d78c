# @package _global_
# One SmolLM2-135M-Instruct learns three trade-offs between faithful and readable, told apart by the prompt.
defaults:
  - override /model: smollm2_135m
  - override /data: simplification
  - override /rewards: [chrf, flesch]
  - override /spec: profiles
  - _self_

rewards:
  chrf:
    column: source
spec:
  template: "{profile}: {prompt}"
  profiles:
    faithful: {chrf: 4, flesch: 1}
    plain: {chrf: 1, flesch: 1.3}
    simple: {chrf: 1, flesch: 2.2}
  wording:
    faithful: Repeat this sentence exactly
    plain: Rewrite this sentence in simple words
    simple: Tell this to a small child
data:
  template: "{prompt}"
  batch_size: 3
  val_size: 48
  val_batch_size: 48
rollout:
  max_new_tokens: 24
optimizer:
  lr: 3.0e-5
trainer:
  max_steps: 24
