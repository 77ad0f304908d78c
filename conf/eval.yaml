# Every key is described in docs/evaluation.md. The rest is train.yaml, so that experiments serve both.
defaults:
  - train
  - shared/judge@judge
  - _self_

hypotheses: null  # a file of outputs, to score instead of model.name
baseline: null  # for the judge: a model, a file of outputs, or "reference"
device: auto
dtype: auto  # of the model: bfloat16 on a GPU, float32 elsewhere

sweep:  # of a model with a spec template
  specs: null  # its profiles; or as in [simple, {chrf: 2, flesch: 1}]
  reference: null  # the hypervolume's corner; by default each reward's worst score

language:
  _target_: lit_mogrpo.rewards.Language
  language: null  # each row's target_language
  detector: default  # default, langdetect

judge:
  _target_: lit_mogrpo.evaluation.PairwiseJudge
