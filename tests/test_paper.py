"""The claims of the MO-GRPO paper (arXiv 2509.22047)."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lit_mogrpo.functional import dr_grpo_advantage, group_z_scores, grpo_advantage, mo_grpo_advantage

EXAMPLE = torch.tensor([[[0.1, 0.15], [0.5, 0.13], [0.9, 0.05]]], dtype=torch.float64)
SIGMA = torch.tensor([1.0, 5.0, 0.2], dtype=torch.float64)
CORRELATION = torch.tensor([[1.0, -0.3, 0.5], [-0.3, 1.0, 0.1], [0.5, 0.1, 1.0]], dtype=torch.float64)
COVARIANCE = CORRELATION * SIGMA * SIGMA[:, None]


def correlations(rule, covariance):
    """Of each reward with the advantage, in one very large group."""
    noise = torch.randn(200_000, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rewards = 1 + noise @ torch.linalg.cholesky(covariance).T
    return torch.cat([rule(rewards[None]), rewards.T]).corrcoef()[0, 1:]


def test_worked_example():
    # The paper prints [-1.38, 0.43, 0.95] for GRPO, which its own Eq. 2 does not give.
    assert grpo_advantage(EXAMPLE)[0].tolist() == pytest.approx([-1.258, 0.070, 1.188], abs=1e-3)
    terms = group_z_scores(EXAMPLE)[0].T.flatten().tolist()
    assert terms == pytest.approx([-1.22, 0, 1.22, 0.93, 0.46, -1.39], abs=5e-3)
    summed = mo_grpo_advantage(EXAMPLE)[0] * math.sqrt(2)
    assert summed.tolist() == pytest.approx([-0.299, 0.463, -0.164], abs=1e-3)


@pytest.mark.parametrize("rule", [grpo_advantage, dr_grpo_advantage], ids=["theorem_1", "theorem_3"])
def test_summing_first_follows_the_reward_that_varies_most(rule):
    expected = COVARIANCE.sum(1) / (COVARIANCE.sum().sqrt() * SIGMA)
    assert_close(correlations(rule, COVARIANCE), expected, atol=0.01, rtol=0)
    assert_close(correlations(rule, SIGMA.square().diag()), SIGMA / SIGMA.norm(), atol=0.01, rtol=0)


def test_theorem_2_mo_grpo_correlations_do_not_depend_on_variances():
    expected = CORRELATION.sum(1) / CORRELATION.sum().sqrt()
    assert_close(correlations(mo_grpo_advantage, COVARIANCE), expected, atol=0.01, rtol=0)


def test_corollary_1_uncorrelated_rewards_have_equal_influence():
    assert correlations(mo_grpo_advantage, SIGMA.square().diag()).tolist() == pytest.approx(
        [3**-0.5] * 3, abs=0.01
    )


@given(
    seed=st.integers(0, 1000),
    exponents=st.lists(st.floats(-200, 200), min_size=3, max_size=3),
    shifts=st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3),
)
def test_proposition_1_mo_grpo_ignores_positive_affine_maps(seed, exponents, shifts):
    rewards = torch.randn(4, 8, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    mapped = (rewards + rewards.new_tensor(shifts)) * 10 ** rewards.new_tensor(exponents)
    assert_close(mo_grpo_advantage(mapped), mo_grpo_advantage(rewards), atol=1e-9, rtol=0)


@pytest.mark.parametrize("rule", [grpo_advantage, dr_grpo_advantage])
def test_proposition_2_rescaling_a_reward_reverses_the_preference(rule):
    assert rule(EXAMPLE)[0].argsort().tolist() == [0, 1, 2]
    assert rule(EXAMPLE * torch.tensor([1, 100]))[0].argsort().tolist() == [2, 1, 0]
