"""The objective of the paper's Appendix B, step by step.

The loss of a rollout is `sum(step_weights * (clipped_loss + beta * k3_kl))`. Being a plain sum, it can be
split into micro-batches in any way.
"""

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0
"""Larger log-ratios count as this one, so that neither exp nor a gradient norm overflows float32."""


def clipped_loss(
    log_probs: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    clip_low: float = 0.2,
    clip_high: float = 0.2,
) -> Tensor:
    """`-min(r A, clip(r, 1 - clip_low, 1 + clip_high) A)` per step; r is the ratio to the sampling policy."""
    ratio = _capped(log_probs - old_log_probs).exp()
    return -advantages * _clipped(ratio, advantages, clip_low, clip_high)


def is_clipped(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> Tensor:
    """The steps at which `clipped_loss` has no gradient, because of the bounds."""
    ratio = (log_probs - old_log_probs).exp()
    return _clipped(ratio, advantages, clip_low, clip_high) != ratio


def k3_kl(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """The k3 estimate of KL(policy, reference) per step: `r - log r - 1` with `r = reference / policy`."""
    log_ratio = _capped(reference_log_probs - log_probs)
    return log_ratio.expm1() - log_ratio


def step_weights(mask: Tensor, normalizer: str = "sequence") -> Tensor:
    """Each step's share of the loss, given `mask[B, G, T]` of the steps to train on.

    - `sequence`: the mean over each sequence, then over sequences (the paper's).
    - `token`: the mean over all steps.
    - `constant`: the sum over each sequence divided by T, then the mean over sequences (Dr. GRPO's).

    A sequence with no step in the mask is not counted.
    """
    lengths = mask.sum(-1, keepdim=True)
    sequences = (lengths > 0).sum()
    divisors = {
        "sequence": lengths * sequences,
        "token": lengths.sum(),
        "constant": mask.shape[-1] * sequences,
    }
    if normalizer not in divisors:
        raise ValueError(f"normalizer must be one of {', '.join(divisors)}, not {normalizer!r}.")
    return mask / divisors[normalizer].clamp(min=1)


def _clipped(ratio: Tensor, advantages: Tensor, clip_low: float, clip_high: float) -> Tensor:
    return torch.where(advantages >= 0, ratio.clamp(max=1 + clip_high), ratio.clamp(min=1 - clip_low))


def _capped(log_ratio: Tensor) -> Tensor:
    # A plain clamp would have no gradient, just where the policy most needs pulling back.
    return log_ratio.detach().clamp(max=MAX_LOG_RATIO) + (log_ratio - log_ratio.detach())
