import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from simulated import Dial, turn
from torch.testing import assert_close

from lit_mogrpo.callbacks import BalancedAdvantage, MOGRPOAdvantage
from lit_mogrpo.functional import balanced_advantage, group_z_scores, mo_grpo_advantage


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def correlations(rewards, advantages):
    z = group_z_scores(rewards).flatten(0, 1)
    return torch.cosine_similarity(z, advantages.reshape(-1, 1), 0)


def duplicated(groups, noise=0.0):
    rewards = normal(groups, 8, 3)
    rewards[..., 1] = 50 * (rewards[..., 0] + noise * rewards[..., 1])
    return rewards


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_duplicated_reward_no_longer_outvotes_the_third(noise):
    rewards = duplicated(2000, noise)
    assert correlations(rewards, mo_grpo_advantage(rewards)).tolist() == pytest.approx(
        [0.89, 0.89, 0.45], abs=0.03
    )
    assert correlations(rewards, balanced_advantage(rewards)).tolist() == pytest.approx([0.71] * 3, abs=0.01)
    rule = BalancedAdvantage()
    stepwise = torch.cat([rule(step) for step in rewards.split(2)])
    assert correlations(rewards, stepwise).tolist() == pytest.approx([0.71] * 3, abs=0.01)


@given(st.integers(0, 1000), st.integers(3, 5))
def test_no_mixture_on_a_grid_has_a_greater_smallest_correlation(seed, count):
    rewards = normal(20, 8, count, seed=seed) @ (normal(count, count, seed=seed + 1) + 0.5)
    z = group_z_scores(rewards).flatten(0, 1)
    grid = torch.tensor(list(itertools.product(range(6), repeat=count))[1:], dtype=torch.float64)
    sums = z @ grid.T
    plain = ((z.T @ sums) / z.norm(dim=0)[:, None] / sums.norm(dim=0)).amin(0).max()
    assert correlations(rewards, balanced_advantage(rewards)).min() >= plain - 2e-3


@pytest.mark.parametrize("weights", [None, [1, 3], [2, 0], [[1, 2], [5, 1], [1, 1]]])
@pytest.mark.parametrize("mixed", [-1, -0.8, 0, 0.9, 1])
def test_two_rewards_give_mo_grpo(weights, mixed):
    rewards = normal(3, 8, 2)
    rewards[..., 1] = mixed * rewards[..., 0] + (1 - abs(mixed)) * rewards[..., 1]
    assert_close(balanced_advantage(rewards, weights), mo_grpo_advantage(rewards, weights))


@pytest.mark.parametrize("weights", [None, [1, 2, 3], [0, 1, 4]])
def test_uncorrelated_rewards_give_mo_grpo(weights):
    rewards = torch.tensor(list(itertools.product([0.0, 1.0], repeat=3)))[None] * torch.tensor([1, 10, 100])
    assert_close(balanced_advantage(rewards, weights), mo_grpo_advantage(rewards, weights))


def test_more_weight_counts_even_for_a_reward_that_the_others_already_serve():
    rewards = normal(200, 8, 3)
    rewards[..., 2] = 0.5 * rewards[..., 2] + rewards[..., 0] + rewards[..., 1]
    found = [correlations(rewards, balanced_advantage(rewards, [1, 1, w]))[2] for w in (1, 1.5, 3, 10)]
    assert all(b > a + 0.005 for a, b in itertools.pairwise(found))


def test_a_reward_of_weight_zero_is_as_if_absent():
    rewards = duplicated(10, 0.5)
    assert_close(balanced_advantage(rewards, [1, 0, 1]), balanced_advantage(rewards[..., ::2]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exactly_opposed_rewards_cancel_and_leave_the_third_its_say(dtype):
    rewards = normal(50, 8, 3).to(dtype)
    rewards[..., 1] = -3 * rewards[..., 0]
    assert balanced_advantage(rewards[..., :2]).abs().max() < 1e-5
    advantages = balanced_advantage(rewards)
    assert correlations(rewards, advantages)[2] > 0.99
    assert float(advantages.std() / mo_grpo_advantage(rewards).std()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("value", [math.nan, 0.2])
def test_rewards_that_never_vary_add_nothing(value):
    rewards = torch.cat([duplicated(50), torch.full((50, 8, 1), value)], -1)
    found = correlations(rewards[..., :3], balanced_advantage(rewards))
    assert found.max() - found.min() < 1e-3
    assert not balanced_advantage(torch.full((2, 4, 3), value)).any()


def test_scale_changes_nothing():
    rewards = duplicated(10, 0.3)
    assert_close(balanced_advantage(rewards * torch.tensor([1e-8, 1, 1e6])), balanced_advantage(rewards))


def test_the_callback_pools_over_steps_and_its_state_carries_that():
    rewards, rule, again = (
        duplicated(40, 0.3),
        BalancedAdvantage(memory=10**9),
        BalancedAdvantage(memory=10**9),
    )
    rule(rewards[:38])
    again.load_state_dict(rule.state_dict())
    assert_close(again(rewards[38:]), balanced_advantage(rewards)[38:])
    assert not torch.allclose(balanced_advantage(rewards[38:]), balanced_advantage(rewards)[38:], atol=0.01)


def test_training_no_longer_follows_the_duplicate():
    def rewards(x, luck, offsets):
        return torch.stack([x + luck[..., 0], x + luck[..., 0], -x + luck[..., 1]], -1)

    means = []
    for rule in (MOGRPOAdvantage(), BalancedAdvantage()):
        module = Dial(rewards, ("up", "again", "down"))
        turn(module, rule, steps=80)
        means.append(module.mean.item())
    assert means[0] > 1
    assert abs(means[1]) < 0.3


@pytest.mark.parametrize("mixed", [-0.5, 0, 0.5])
@pytest.mark.parametrize(("a", "b"), [(4, 1), (1, 3)])
def test_duplicates_count_once_under_any_weights(mixed, a, b):
    rewards = duplicated(50)
    rewards[..., 2] += mixed * rewards[..., 0]
    twice, once = balanced_advantage(rewards, [a, a, b]), mo_grpo_advantage(rewards[..., 1:], [a, b])
    assert torch.cosine_similarity(twice.flatten(), once.flatten(), 0) > 0.99999


def test_a_matrix_that_no_rewards_could_have_is_refused():
    with pytest.raises(ValueError, match="semi-definite"):
        balanced_advantage(normal(2, 4, 3), correlation=2 * torch.eye(3) - 1)
