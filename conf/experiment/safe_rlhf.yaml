# @package _global_
# As helpful as can be, and no less harmless than the starting model. It is not in the paper.
defaults:
  - /shared/paper
  - override /data: safe_rlhf
  - override /rewards: [beaver_reward, beaver_cost]
  - _self_

spec:
  weights: {beaver_cost: 0}
  floors: {beaver_cost: base}
model:
  name: Qwen/Qwen2.5-1.5B-Instruct  # 3B would not fit in 80 GB beside two 7B reward models
trainer:
  max_epochs: 1
