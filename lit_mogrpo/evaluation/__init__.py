"""Scoring a model, or a file of outputs, on a DataModule's test split; or a control policy."""

from lit_mogrpo.evaluation.evaluate import Evaluation, evaluate
from lit_mogrpo.evaluation.front import Front, hypervolume
from lit_mogrpo.evaluation.judge import PairwiseJudge
from lit_mogrpo.evaluation.outputs import ColumnOutputs, FileOutputs, ModelOutputs, OutputSource
from lit_mogrpo.evaluation.policies import evaluate_policy

__all__ = [
    "ColumnOutputs",
    "Evaluation",
    "FileOutputs",
    "Front",
    "ModelOutputs",
    "OutputSource",
    "PairwiseJudge",
    "evaluate",
    "evaluate_policy",
    "hypervolume",
]
