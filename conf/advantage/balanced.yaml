_target_: lit_mogrpo.callbacks.BalancedAdvantage
memory: 20  # steps over which correlations are pooled
