defaults:
  - /shared/spec@_here_
  - _self_

_target_: lit_mogrpo.callbacks.DirichletSpec
concentration: 1.0
seed: ${seed}
