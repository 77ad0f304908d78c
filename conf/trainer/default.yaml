# Arguments of lightning.Trainer. Add others with a plus, as in +trainer.max_time=00:08:00:00.
max_steps: null  # 20, or 200 for control, if neither this nor another limit is set
max_epochs: null
accelerator: auto
devices: 1  # on each node
num_nodes: 1
precision: auto  # bf16-mixed on a GPU that has bfloat16, or else 32-true
val_check_interval: null  # steps between validations, besides those before and after training
