_target_: lit_mogrpo.data.WMTDataModule
pair: ???  # en-ja, en-zh, de-en, ru-en
years: null  # the paper's training years
path: null  # download
cache_dir: null
