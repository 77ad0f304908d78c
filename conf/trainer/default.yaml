# Arguments of lightning.Trainer. Add others with a plus, as in +trainer.max_time=00:08:00:00.
max_steps: null  # 20, if neither this nor another limit is set
max_epochs: null
accelerator: auto
devices: 1
num_nodes: 1
precision: 32-true  # 32-true, bf16-mixed
val_check_interval: null  # steps between validations, besides those before and after training
