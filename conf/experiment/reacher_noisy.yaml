# @package _global_
# Table 3 of the paper.
defaults:
  - reacher
  - _self_

env:
  noise: {r1: 2.0}
