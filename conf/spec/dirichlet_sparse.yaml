# Most groups ask for a few of the rewards.
defaults:
  - dirichlet
  - _self_

concentration: 0.5
