"""What the built-in rewards share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from lit_mogrpo.types import Prompt


def completion_text(completion: Prompt) -> str:
    """The text of a completion, which rewards receive as chat messages if its prompt was."""
    return completion if isinstance(completion, str) else "".join(m["content"] for m in completion)


class ReferenceReward(ABC):
    """Compares each completion with the text in a column. It does not apply where that is blank."""

    def __init__(self, column: str = "reference") -> None:
        self.column = column
        self.required_columns = (column,)

    @abstractmethod
    def compare(self, text: str, reference: str) -> float:
        """The score of `text`. Both are stripped, and the reference is not empty."""

    def __call__(
        self, prompts: Sequence[Prompt], completions: Sequence[Prompt], **columns: Any
    ) -> list[float | None]:
        scores: list[float | None] = []
        for completion, cell in zip(completions, columns[self.column], strict=True):
            if isinstance(cell, list | dict):
                raise TypeError(f"the column {self.column!r} must hold text, not {cell!r:.60}")
            # pandas spells a blank cell NaN.
            blank = cell is None or (isinstance(cell, float) and math.isnan(cell))
            reference = "" if blank else str(cell).strip()
            scores.append(self.compare(completion_text(completion).strip(), reference) if reference else None)
        return scores
