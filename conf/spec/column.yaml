defaults:
  - /shared/spec@_here_
  - _self_

_target_: lit_mogrpo.callbacks.ColumnSpec
column: tradeoff
default: null  # for empty cells
