"""What the commands are made of. With `train.py` and `eval.py`, the only code that knows Hydra."""
