length:
  _target_: lit_mogrpo.rewards.Length
  column: reference
  unit: characters  # characters, words
