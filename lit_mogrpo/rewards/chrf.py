"""chrF (Popović 2015), the character n-gram F-score against a reference."""

from lit_mogrpo.rewards.text import ReferenceReward


class ChrF(ReferenceReward):
    """sacrebleu's sentence-level chrF divided by 100, so from 0 to 1."""

    def __init__(self, column: str = "reference") -> None:
        from sacrebleu.metrics import CHRF

        super().__init__(column)
        self._metric = CHRF()

    def compare(self, text: str, reference: str) -> float:
        return self._metric.sentence_score(text, [reference]).score / 100
