_target_: lit_mogrpo.data.FileDataModule
path: ???
val_path: null
