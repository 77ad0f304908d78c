defaults:
  - /shared/spec@_here_
  - _self_

_target_: lit_mogrpo.callbacks.ScheduledSpec
schedule: ???  # as in {0: {flesch: 1}, 100: {flesch: 3}}
interpolate: true
