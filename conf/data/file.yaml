_target_: lit_mogrpo.data.FileDataModule
path: null
val_path: null
test_path: null
encoding: null  # UTF-8, or what a byte-order mark says; cp932 is Excel's Shift-JIS
columns:  # what your files call them; add others with a plus, as in +data.columns.topic=Subject
  prompt: null
  reference: null
