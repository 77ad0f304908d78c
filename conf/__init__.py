"""The Hydra configs, installed as the package `lit_mogrpo_conf`."""
