import math

import numpy as np
import pytest
import torch

from lit_mogrpo.functional import mo_grpo_advantage
from lit_mogrpo.metrics import RewardStatistics


def test_statistics_match_numpy_over_two_updates():
    rewards = torch.randn(4, 6, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rewards[0, :, 0] = 0.2
    rewards[1, :2, 0] = math.nan
    rewards[2, 1:, 0] = math.nan
    advantages = mo_grpo_advantage(rewards)
    metric = RewardStatistics(["a", "b"])
    metric.update(rewards[:1], advantages[:1])
    metric.update(rewards[1:], advantages[1:])
    values = {key: float(value) for key, value in metric.compute().items()}

    a = rewards[..., 0].numpy()
    pairs = [(a[1, 2:], advantages[1, 2:].numpy()), (a[3], advantages[3].numpy())]
    assert values["a/mean"] == pytest.approx(np.nanmean(a))
    assert values["a/missing_rate"] == pytest.approx(7 / 24)
    assert values["a/std"] == pytest.approx(np.nanstd(a[[0, 1, 3]], axis=1).mean())
    assert values["a/tie_rate"] == pytest.approx(1 / 3)
    assert values["a/advantage_corr"] == pytest.approx(np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs]))
    assert values["b/tie_rate"] == 0


def test_a_statistic_with_nothing_to_average_is_nan():
    metric = RewardStatistics(["a"])
    metric.update(torch.ones(3, 1, 1))
    assert [key for key, value in metric.compute().items() if value.isnan()] == [
        "a/std",
        "a/tie_rate",
        "a/advantage_corr",
    ]
