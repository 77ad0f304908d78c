"""What is logged of a step. What each reward is doing to training is a torchmetrics Metric."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_mogrpo.functional.groups import group_deviations, group_std, group_z_scores, standardize
from lit_mogrpo.types import Rollout, Scores, Spec

_STATISTICS = ("mean", "missing_rate", "std", "tie_rate", "advantage_corr")


class RewardStatistics(Metric):
    """Per reward, under the keys `<name>/<statistic>`:

    - `mean` over the samples it scored, and `missing_rate`, the share it did not;
    - `std` within a group and `tie_rate`, over groups with two or more scores;
    - `advantage_corr`, its correlation with the advantage within a group, over groups where both vary.

    A statistic with nothing to average is NaN.
    """

    full_state_update = False
    totals: Tensor
    counts: Tensor

    def __init__(self, names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self.names = tuple(names)
        for state in ("totals", "counts"):
            self.add_state(state, torch.zeros(len(_STATISTICS), len(names), dtype=torch.float64), "sum")

    def update(self, rewards: Tensor, advantages: Tensor | None = None) -> None:
        """Add `rewards[B, G, K]` and, in training, their `advantages[B, G]`."""
        missing = rewards.isnan()
        comparable = (~missing).sum(1, keepdim=True) >= 2
        std = group_std(group_deviations(rewards))
        samples = {
            "mean": rewards.double(),
            "missing_rate": missing.double(),
            "std": std.where(comparable, torch.nan),
            "tie_rate": (std == 0).double().where(comparable, torch.nan),
        }
        if advantages is not None:
            paired = group_deviations(advantages[..., None].where(~missing, torch.nan))
            products = (group_z_scores(rewards) * standardize(paired)).where(~missing, torch.nan)
            both_vary = (std > 0) & (group_std(paired) > 0)
            samples["advantage_corr"] = products.nanmean(1, keepdim=True).where(both_vary, torch.nan)
        # A reset under Trainer.validate leaves inference tensors, which fit's validation cannot add to.
        self.totals, self.counts = self.totals.clone(), self.counts.clone()
        for statistic, values in samples.items():
            row = _STATISTICS.index(statistic)
            self.totals[row] += values.nansum((0, 1))
            self.counts[row] += (~values.isnan()).sum((0, 1))

    def compute(self) -> dict[str, Tensor]:
        means = self.totals / self.counts
        return {
            f"{name}/{statistic}": means[row, k]
            for k, name in enumerate(self.names)
            for row, statistic in enumerate(_STATISTICS)
        }


def rollout_metrics(rollout: Rollout, scores: Scores) -> dict[str, Tensor | float]:
    return {
        "entropy": rollout.entropy[rollout.mask].mean(),
        "length": rollout.lengths.float().mean(),
        "truncation_rate": rollout.truncated.float().mean(),
        **{f"extra/{name}": value for name, value in scores.metrics.items()},
    }


def spec_metrics(spec: Spec | None) -> dict[str, Tensor]:
    if spec is None:
        return {}
    shares = (spec.weights / spec.weights.sum(-1, keepdim=True)).mean(0)
    return {f"spec/{name}/weight": share for name, share in zip(spec.names, shares, strict=True)}
