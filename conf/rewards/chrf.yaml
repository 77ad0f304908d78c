chrf:
  _target_: lit_mogrpo.rewards.ChrF
  column: reference
