"""Gymnasium's observations as a network's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_mogrpo.errors import require

MAX_ONE_HOT = 4096
"""A grid of whole numbers with more values in all, such as an image, is scaled instead."""
WIDEST_BOUND = 1e6
"""Some environments spell "unbounded" as the largest float."""


class Encoder:
    """Makes small grids of whole numbers one-hot, and scales bounded numbers to [-1, 1]."""

    def __init__(self, space: Any) -> None:
        from gymnasium import spaces

        require(space.is_np_flattenable, f"Observations from {space!s:.200} have no fixed size.")
        flat: Any = spaces.flatten_space(space)
        low, high = flat.low.astype(np.float64), flat.high.astype(np.float64)
        bounded = (np.maximum(abs(low), abs(high)) <= WIDEST_BOUND) & (low < high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._low, self._span = low, high - low
        self._is_box = isinstance(space, spaces.Box)
        self._flatten = lambda observation: spaces.flatten(space, observation)
        counts = (self._span + 1).astype(int)
        grid = self._is_box and np.issubdtype(flat.dtype, np.integer) and bounded.all()
        self._offsets = counts.cumsum() - counts if grid and counts.sum() <= MAX_ONE_HOT else None
        self.size = len(low) if self._offsets is None else int(counts.sum())

    def __call__(self, observations: Sequence[Any]) -> np.ndarray:
        """[N, size] in float32."""
        rows = observations if self._is_box else [self._flatten(each) for each in observations]
        values = np.array(rows, np.float64).reshape(len(rows), -1) - self._low
        if self._offsets is None:
            return (2 * values / self._span - 1).astype(np.float32)
        encoded = np.zeros((len(values), self.size), np.float32)
        np.put_along_axis(encoded, values.clip(0, self._span).astype(int) + self._offsets, 1, axis=1)
        return encoded
