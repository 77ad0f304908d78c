"""Statistics within a group. All of them work along axis 1, in float64, and skip NaN."""

import torch
from torch import Tensor


def resolution(dtype: torch.dtype) -> float:
    """The relative difference that rounding in `dtype` can leave between two equal rewards.

    Half precision gets float32's value: a few of its own steps would swallow real differences.
    """
    exact = dtype == torch.float64 or not dtype.is_floating_point
    return 4 * torch.finfo(torch.float64 if exact else torch.float32).eps


def magnitude(values: Tensor) -> Tensor:
    """[B, G, ...] -> [B, 1, ...], the largest absolute value of each group."""
    return values.nan_to_num().abs().amax(1, keepdim=True)


def group_deviations(rewards: Tensor) -> Tensor:
    """[B, G, K] -> each reward minus its group's mean: NaN where missing, exactly 0 in a tied group."""
    values = rewards.double()
    deviations = values - values.nanmean(1, keepdim=True)
    # The mean was rounded at the reward's magnitude, which can be far above that of the deviations.
    deviations = deviations - deviations.nanmean(1, keepdim=True)
    return deviations * (magnitude(deviations) > resolution(rewards.dtype) / 2 * magnitude(values))


def group_std(deviations: Tensor) -> Tensor:
    """[B, G, ...] -> [B, 1, ...], the population standard deviation, given deviations from the mean."""
    # Squaring the deviations as they are could overflow or vanish.
    scale = magnitude(deviations).clamp(min=torch.finfo(deviations.dtype).tiny)
    return scale * (deviations / scale).square().nanmean(1, keepdim=True).sqrt()


def standardize(deviations: Tensor) -> Tensor:
    """Divide deviations by their group's standard deviation. Missing values and ties give 0."""
    return (deviations / group_std(deviations)).nan_to_num()


def group_z_scores(rewards: Tensor) -> Tensor:
    """[B, G, K] -> each reward's z-score within its group. Missing scores and ties give 0."""
    return standardize(group_deviations(rewards))


def merge_float32_ties(rewards: Tensor) -> Tensor:
    """Make float64 `rewards[B, G, K]` equal where they are float32 values that tie at that precision.

    A reward computed in float32 reaches us as Python floats, in which its rounding looks like a difference.
    Whole numbers are taken to be exact.
    """
    single, present = rewards.float(), ~rewards.isnan()
    from_single = ((single == rewards) | ~present).all(1, keepdim=True)
    fractional = (rewards.nan_to_num().frac() != 0).any(1, keepdim=True)
    tied = from_single & fractional & (magnitude(group_deviations(single)) == 0)
    return torch.where(tied & present, rewards.nanmedian(1, keepdim=True).values, rewards)
