"""Advantage rules: `rewards[B, G, K]` and optional `weights[K]` or `[B, K]` give `[B, G]`.

NaN means that a reward does not apply to a sample. It is left out of that reward's statistics and adds
nothing to the sample's advantage. Results are float64 for float64 rewards and float32 otherwise.
Equation numbers are those of the MO-GRPO paper (arXiv 2509.22047).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_mogrpo.functional.balance import balanced_weights, pooled_correlation, z_products
from lit_mogrpo.functional.groups import (
    group_deviations,
    group_z_scores,
    magnitude,
    resolution,
    standardize,
)

Weights = Tensor | Sequence[float] | None


def mo_grpo_advantage(rewards: Tensor, weights: Weights = None) -> Tensor:
    """Normalise each reward on its own, then add: `sum_k w_k z_k / |w|` (Eq. 5, scaled as in Appendix J)."""
    return _as_result(_weighted_z_scores(rewards, weights), rewards)


def balanced_advantage(rewards: Tensor, weights: Weights = None, correlation: Tensor | None = None) -> Tensor:
    """MO-GRPO with the z-scores weighted so that the smallest of their correlations with it is greatest.

    `correlation[K, K]` is that of the z-scores, by default pooled over these groups.
    """
    w = _checked_weights(rewards, weights)[:, 0]
    z = group_z_scores(rewards)
    correlation = pooled_correlation(z_products(z)) if correlation is None else correlation
    # Many tiny solves, each of which would have to wait for a GPU.
    balanced = balanced_weights(correlation.double().cpu(), w.cpu()).to(z)
    return _as_result((z * balanced[:, None]).sum(-1), rewards)


def gdpo_advantage(rewards: Tensor, weights: Weights = None) -> Tensor:
    """MO-GRPO's advantage, whitened over the batch."""
    advantages = _weighted_z_scores(rewards, weights)
    # Exactly opposed rewards cancel up to rounding, which whitening would blow up into a signal.
    advantages = advantages * (magnitude(advantages) > resolution(rewards.dtype) ** 0.5)
    # Every group has mean 0 already, and so has the batch.
    whitened = standardize(_without_unscored(advantages, rewards).reshape(1, -1))
    return _as_result(whitened.view_as(advantages), rewards)


def grpo_advantage(rewards: Tensor, weights: Weights = None) -> Tensor:
    """Add the weighted rewards, then normalise the sum (Eq. 2)."""
    return _as_result(standardize(_without_unscored(_centred_sum(rewards, weights), rewards)), rewards)


def dr_grpo_advantage(rewards: Tensor, weights: Weights = None) -> Tensor:
    """Add the weighted rewards, then subtract the group's mean (Eq. 12)."""
    return _as_result(_centred_sum(rewards, weights), rewards)


def _weighted_z_scores(rewards: Tensor, weights: Weights) -> Tensor:
    w = _checked_weights(rewards, weights)
    return (group_z_scores(rewards) * w).sum(-1) / w.norm(dim=-1)


def _centred_sum(rewards: Tensor, weights: Weights) -> Tensor:
    w = _checked_weights(rewards, weights)
    # Centring before adding is what keeps a missing score from counting as 0.
    deviations = group_deviations(rewards).nan_to_num()
    total = (deviations * w).sum(-1)
    # Rewards that vary can still add up to a tie, which is known only as well as they are.
    varies = magnitude(deviations) > 0
    rounding = resolution(rewards.dtype) / 2 * (magnitude(rewards.double()) * w * varies).sum(-1)
    return total * (magnitude(total) > rounding)


def _without_unscored(values: Tensor, rewards: Tensor) -> Tensor:
    return values.masked_fill(rewards.isnan().all(-1), torch.nan)


def _as_result(advantages: Tensor, rewards: Tensor) -> Tensor:
    return advantages if rewards.dtype == torch.float64 else advantages.float()


def _checked_weights(rewards: Tensor, weights: Weights) -> Tensor:
    """Check both arguments of a rule, and return the weights as [B, 1, K]."""
    if rewards.ndim != 3 or rewards.shape[1] < 2 or rewards.shape[2] < 1:
        raise ValueError(f"rewards must be [B, G, K] with a group size G >= 2, not {list(rewards.shape)}.")
    if rewards.isinf().any():
        raise ValueError("rewards must not be infinite; use NaN where one does not apply.")
    groups, _, count = rewards.shape
    w = torch.as_tensor([1] * count if weights is None else weights, dtype=torch.float64).to(rewards.device)
    if w.shape not in ((count,), (groups, count)):
        raise ValueError(f"weights must be [{count}] or [{groups}, {count}], not {list(w.shape)}.")
    if not (w.isfinite().all() and (w >= 0).all() and (w > 0).any(-1).all()):
        raise ValueError("weights must be finite, non-negative and not all zero.")
    return w.expand(groups, count)[:, None]
