import math
import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lit_mogrpo import callbacks
from lit_mogrpo.functional import (
    dr_grpo_advantage,
    gdpo_advantage,
    group_z_scores,
    grpo_advantage,
    mo_grpo_advantage,
)
from lit_mogrpo.types import Spec

RULES = {
    mo_grpo_advantage: callbacks.MOGRPOAdvantage,
    gdpo_advantage: callbacks.GDPOAdvantage,
    grpo_advantage: callbacks.GRPOAdvantage,
    dr_grpo_advantage: callbacks.DrGRPOAdvantage,
}
every_rule = pytest.mark.parametrize("rule", RULES)
NAN = math.nan


def random_rewards(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def group(*columns, dtype=torch.float64):
    return torch.tensor(columns, dtype=dtype).T[None]


def plain_z(values):
    present = [v for v in values if not math.isnan(v)]
    if len(set(present)) < 2:
        return [0.0] * len(values)
    return [
        0.0 if math.isnan(v) else (v - statistics.fmean(present)) / statistics.pstdev(present) for v in values
    ]


columns = st.lists(
    st.lists(st.sampled_from([NAN, 0, 0.2, 0.95, -3, 1e6]), min_size=5, max_size=5), min_size=1
)


@given(columns)
def test_mo_grpo_matches_plain_python_with_any_mix_of_ties_and_missing_scores(columns):
    expected = [sum(z) / math.sqrt(len(columns)) for z in zip(*map(plain_z, columns), strict=True)]
    assert mo_grpo_advantage(group(*columns))[0].tolist() == pytest.approx(expected, abs=1e-9)


@every_rule
@given(columns=columns)
def test_advantages_are_finite_and_centred_with_any_mix_of_missing_scores(rule, columns):
    advantages = rule(group(*columns))
    assert advantages.isfinite().all()
    assert abs(advantages.sum()) < 1e-6


@every_rule
def test_a_missing_score_is_not_a_zero(rule):
    advantages = rule(group([5, 7, NAN, 9]))[0]
    assert advantages[2] == 0
    assert_close(advantages[[0, 1, 3]], rule(group([5, 7, 9]))[0])
    assert rule(group([1, 2, 3], [100, NAN, 100]))[0].argsort().tolist() == [0, 1, 2]


@every_rule
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [3, 7, 8])
def test_a_constant_reward_contributes_exactly_zero(rule, dtype, size):
    assert not rule(torch.full((2, size, 2), 0.2, dtype=dtype)).any()


@every_rule
def test_rounding_is_not_a_signal(rule):
    assert not rule(group([0.1 + 0.2, 0.3, 0.3, 0.3])).any()
    assert not rule(group([1.0, 1.0 + 2**-23, 1.0], dtype=torch.float32)).any()


@pytest.mark.parametrize("rule", [grpo_advantage, dr_grpo_advantage, gdpo_advantage])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_rewards_that_cancel_leave_no_signal(rule, dtype):
    first = random_rewards(3, 8, 1, dtype=dtype)
    assert not rule(torch.cat([first, 0.7 - first], -1)).any()


@every_rule
def test_a_huge_constant_reward_does_not_drown_a_small_one(rule):
    assert rule(group([1e20] * 3, [2e-9, 1e-9, 3e-9]))[0].argsort().tolist() == [1, 0, 2]


def test_no_z_score_exceeds_the_bound_for_its_group_size():
    z = group_z_scores(group([0] + [0.95] * 7, dtype=torch.float32))
    assert z.abs().max() == pytest.approx(math.sqrt(7), rel=1e-12)


@pytest.mark.parametrize("rule", [mo_grpo_advantage, gdpo_advantage])
@pytest.mark.parametrize("scale", [1e-5, 1e-8, 1e8])
def test_advantage_ignores_reward_scale(rule, scale):
    rewards = random_rewards(3, 8, 2, dtype=torch.float32)
    assert_close(rule(rewards * torch.tensor([1, scale])), rule(rewards))


@pytest.mark.parametrize("rule", [mo_grpo_advantage, grpo_advantage, dr_grpo_advantage])
def test_a_group_depends_on_its_own_rows_only(rule):
    rewards = random_rewards(3, 4, 2)
    rewards[0, :3] = NAN
    assert_close(rule(rewards)[1:2], rule(rewards[1:2]))


def test_a_group_whose_sum_is_tied_still_has_a_signal():
    assert mo_grpo_advantage(group([0, 10, 4], [9, 0, 6], [1, 0, 0])).abs().min() > 0.1


def test_gdpo_is_mo_grpo_whitened_over_the_batch():
    rewards = random_rewards(5, 8, 3)
    plain = mo_grpo_advantage(rewards)
    assert_close(gdpo_advantage(rewards), (plain - plain.mean()) / plain.std(correction=0))


def test_weights_act_after_normalisation_and_may_differ_by_group():
    rewards = random_rewards(2, 8, 2) * torch.tensor([1, 1000])
    z = group_z_scores(rewards)
    expected = torch.stack([0.6 * z[0, :, 0] + 0.8 * z[0, :, 1], z[1, :, 1]])
    assert_close(mo_grpo_advantage(rewards, torch.tensor([[3, 4], [0, 2]])), expected)


def test_dr_grpo_drops_only_the_standard_deviation():
    assert dr_grpo_advantage(group([1, 2, 6], [10, 0, 20]), [1, 0.5])[0].tolist() == [-2, -6, 8]


@every_rule
def test_half_precision_and_integer_rewards_give_float32(rule):
    rewards = random_rewards(2, 8, 2, dtype=torch.bfloat16)
    assert_close(rule(rewards), rule(rewards.double()).float())
    assert_close(rule(torch.tensor([[[0], [1]]])), rule(torch.tensor([[[0.0], [1.0]]])))


@every_rule
def test_a_callback_is_its_function_and_needs_no_trainer(rule):
    rewards, weights = random_rewards(2, 8, 2), torch.tensor([[1.0, 3.0], [2.0, 1.0]])
    assert_close(RULES[rule]()(rewards), rule(rewards))
    assert_close(RULES[rule]()(rewards, Spec(("a", "b"), weights)), rule(rewards, weights))


@every_rule
@pytest.mark.parametrize(
    ("rewards", "weights", "message"),
    [
        (torch.ones(2, 8), None, r"\[B, G, K\]"),
        (torch.ones(2, 1, 2), None, "group size"),
        (group([1, math.inf]), None, "infinite"),
        (torch.ones(2, 8, 2), [1], "weights must be"),
        (torch.ones(2, 8, 2), [1, -1], "non-negative"),
        (torch.ones(2, 8, 2), [0, 0], "not all zero"),
    ],
)
def test_bad_arguments_are_refused(rule, rewards, weights, message):
    with pytest.raises(ValueError, match=message):
        rule(rewards, weights)
