# Arguments of Lightning's WandbLogger. Add others with a plus, as in +logger.wandb.group=ablation.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  project: ${oc.env:WANDB_PROJECT,lit_mogrpo}
  entity: null
  name: null  # the run folder's
  id: null  # a new one, which a resumed run keeps
  offline: false
