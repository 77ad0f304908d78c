import math

import pytest
import torch
from torch.testing import assert_close

from lit_mogrpo.functional import clipped_loss, k3_kl, step_weights


def test_clipped_loss_is_appendix_b_with_separate_bounds():
    torch.manual_seed(0)
    log_probs, old, advantages = torch.randn(200, requires_grad=True), torch.randn(200), torch.randn(200)
    ratio = (log_probs - old).exp()
    expected = -torch.minimum(ratio * advantages, ratio.clamp(0.9, 1.4) * advantages)
    actual = clipped_loss(log_probs, old, advantages, clip_low=0.1, clip_high=0.4)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual.sum(), log_probs), torch.autograd.grad(expected.sum(), log_probs))


def test_k3_averages_to_the_kl_divergence():
    policy, reference = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.3, 0.3, 0.4])
    estimate = (policy * k3_kl(policy.log(), reference.log())).sum()
    assert_close(estimate, (policy * (policy / reference).log()).sum())


@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("log_ratio", [100.0, -100.0])
def test_extreme_log_ratios_give_finite_gradients_masked_or_not(log_ratio, weight):
    log_probs = torch.full((2,), -100.0, requires_grad=True)
    other = log_probs.detach() + log_ratio
    losses = k3_kl(log_probs, other) + clipped_loss(log_probs, other, torch.tensor([1.0, -1.0]))
    (weight * losses).sum().backward()
    assert math.isfinite(log_probs.grad.norm())


def test_kl_still_pulls_back_beyond_its_cap():
    log_probs = torch.tensor(-100.0, requires_grad=True)
    k3_kl(log_probs, torch.tensor(0.0)).backward()
    assert log_probs.grad < -1e6


@pytest.mark.parametrize(
    ("normalizer", "first", "second"),
    [("sequence", 1 / 2, 1 / 6), ("token", 1 / 4, 1 / 4), ("constant", 1 / 8, 1 / 8)],
)
def test_normalisers_leave_masked_sequences_out_of_the_divisor(normalizer, first, second):
    mask = torch.tensor([[[1, 0, 0, 0], [1, 1, 1, 0], [0, 0, 0, 0]]]).bool()
    assert_close(step_weights(mask, normalizer), mask * torch.tensor([first, second, 0])[:, None])
    assert not step_weights(torch.zeros_like(mask), normalizer).any()
