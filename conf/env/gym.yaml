_target_: lit_mogrpo.control.GymEnvironment
id: ???
kwargs: {}  # for mo_gymnasium.make, as in +env.kwargs.depth=5
reward_names: null  # r1, r2, ...
max_steps: null  # the environment's limit, or else 1000
per_step: false  # divide rewards by max_steps
noise: null  # added to each step in training, as in {r1: 2}
