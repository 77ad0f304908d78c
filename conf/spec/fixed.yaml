defaults:
  - /shared/spec@_here_
  - _self_

_target_: lit_mogrpo.callbacks.FixedSpec
weights: null  # equal; or as in {chrf: 1, flesch: 2}
