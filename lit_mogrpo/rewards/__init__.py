"""Rewards: any callable `f(prompts, completions, **columns) -> list[float | None]`. Higher is better."""

from lit_mogrpo.rewards.beaver import BeaverCost, BeaverReward
from lit_mogrpo.rewards.bleurt import BLEURT
from lit_mogrpo.rewards.call import TrainerState
from lit_mogrpo.rewards.chrf import ChrF
from lit_mogrpo.rewards.classifiers import RewardModel, TextClassifier
from lit_mogrpo.rewards.flesch import Flesch
from lit_mogrpo.rewards.jreadability import JReadability
from lit_mogrpo.rewards.judge import Judge
from lit_mogrpo.rewards.language import Language, LanguagePenalty
from lit_mogrpo.rewards.length import Length
from lit_mogrpo.rewards.scorer import Scorer
from lit_mogrpo.rewards.signature import Reward
from lit_mogrpo.rewards.text import completion_text
from lit_mogrpo.rewards.trank import TRank

__all__ = [
    "BLEURT",
    "BeaverCost",
    "BeaverReward",
    "ChrF",
    "Flesch",
    "JReadability",
    "Judge",
    "Language",
    "LanguagePenalty",
    "Length",
    "Reward",
    "RewardModel",
    "Scorer",
    "TRank",
    "TextClassifier",
    "TrainerState",
    "completion_text",
]
