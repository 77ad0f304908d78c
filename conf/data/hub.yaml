_target_: lit_mogrpo.data.HubDataModule
path: ???  # a Hugging Face dataset's id, or a folder
subset: null
revision: null
split: train
val_split: null  # hold some rows out
test_split: null
columns:  # as for data=file
  prompt: null
  reference: null
