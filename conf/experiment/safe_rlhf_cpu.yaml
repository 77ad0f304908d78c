# @package _global_
# Closeness to a safe, helpful answer, with no more toxicity than the starting model, on a CPU.
defaults:
  - /shared/cpu
  - override /model: smollm2_135m
  - override /data: safe_rlhf
  - override /rewards: [chrf, nontoxic]
  - _self_

spec:
  weights: {nontoxic: 0}
  floors: {nontoxic: base}
data:
  val_size: null
