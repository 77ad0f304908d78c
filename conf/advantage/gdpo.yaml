_target_: lit_mogrpo.callbacks.GDPOAdvantage
