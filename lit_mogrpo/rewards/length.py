"""The length reward of the paper's section 5.4."""

from lit_mogrpo.errors import require
from lit_mogrpo.rewards.text import ReferenceReward


class Length(ReferenceReward):
    """1 within 10% of the reference's length, falling towards 0 on either side.

    The paper names no unit. Characters work for every script; `unit="words"` splits at white space.
    """

    def __init__(self, column: str = "reference", unit: str = "characters") -> None:
        require(
            unit in ("characters", "words"), f"The length reward counts characters or words, not {unit!r}."
        )
        super().__init__(column)
        self.unit = unit

    def compare(self, text: str, reference: str) -> float:
        length, wanted = (len(t.split() if self.unit == "words" else t) for t in (text, reference))
        return min(1.0, length / (0.9 * wanted), 1.1 * wanted / length) if length else 0.0
