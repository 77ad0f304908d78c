"""Rewards: any callable `f(prompts, completions, **columns) -> list[float | None]`. Higher is better."""

from lit_mogrpo.rewards.chrf import ChrF
from lit_mogrpo.rewards.flesch import Flesch
from lit_mogrpo.rewards.length import Length
from lit_mogrpo.rewards.scorer import Reward, Scorer, TrainerState
from lit_mogrpo.rewards.text import completion_text

__all__ = ["ChrF", "Flesch", "Length", "Reward", "Scorer", "TrainerState", "completion_text"]
