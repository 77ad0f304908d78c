# Arguments of Lightning's TensorBoardLogger.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null  # the run folder
  default_hp_metric: false
