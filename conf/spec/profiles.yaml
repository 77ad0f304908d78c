defaults:
  - /shared/spec@_here_
  - _self_

_target_: lit_mogrpo.callbacks.ProfileSpec
profiles: ???
seed: ${seed}
