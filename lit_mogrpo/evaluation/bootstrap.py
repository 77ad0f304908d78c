"""How far a mean over the test prompts can be trusted."""

import torch
from torch import Tensor

from lit_mogrpo.types import seeded_generator

RESAMPLES = 1000


def resampled_means(values: Tensor) -> Tensor:
    """`values[prompts, samples, ...]` -> [RESAMPLES, ...], skipping NaN.

    Prompts are resampled whole, as the samples of one are not independent.
    """
    totals, counts = values.double().nansum(1), (~values.isnan()).sum(1)
    generator = seeded_generator(0)
    draws = (torch.randint(len(counts), (len(counts),), generator=generator) for _ in range(RESAMPLES))
    return torch.stack([totals[drawn].sum(0) / counts[drawn].sum(0) for drawn in draws])


def interval(resampled: Tensor) -> list[float]:
    """The middle 95%."""
    return resampled.nanquantile(resampled.new_tensor([0.025, 0.975])).tolist()


def mean_and_interval(values: Tensor) -> tuple[float | None, list[float] | None]:
    """The mean of `values[prompts, samples]`, skipping NaN, and its interval, which takes two prompts."""
    values = values.double()[~values.isnan().all(1)]
    mean = float(values.nanmean()) if len(values) else None
    return mean, interval(resampled_means(values)) if len(values) > 1 else None
