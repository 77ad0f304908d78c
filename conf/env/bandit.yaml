_target_: lit_mogrpo.control.Bandit
arms: 50
std: [10.0, 1.0, 0.1]
seed: ${seed}  # of the arms' means
