"""Telling a change from noise."""

from typing import NamedTuple

import torch
from torch import Tensor


class Estimate(NamedTuple):
    """A mean of `count` independent values, and its standard error."""

    mean: Tensor
    error: Tensor
    count: Tensor  # type: ignore[assignment]

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference of two independent means."""
        return Estimate(
            self.mean - other.mean, self.error.hypot(other.error), self.count.minimum(other.count)
        )

    def margin(self, z: float) -> Tensor:
        """The noise that `z` normal standard deviations stand for."""
        # Student's quantile by the first terms of its Cornish-Fisher expansion.
        freedom = (self.count - 1).clamp(min=1)
        t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        return t * self.error

    def above_zero(self, z: float) -> Tensor:
        return self.mean > self.margin(z)

    def below_zero(self, z: float) -> Tensor:
        return self._replace(mean=-self.mean).above_zero(z)


def estimate(values: Tensor) -> Estimate:
    """Along axis 0, skipping NaN. With fewer than two values the error is NaN, which no test passes."""
    count, mean = (~values.isnan()).sum(0), values.nanmean(0)
    variance = (values - mean).square().nansum(0) / (count - 1)
    return Estimate(mean, (variance / count).sqrt().where(count > 1, torch.nan), count)
