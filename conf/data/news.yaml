_target_: lit_mogrpo.data.NewsDataModule
path: null  # download
cache_dir: null
