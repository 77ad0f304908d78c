import math

import pytest
import torch
from simulated import Dial, turn
from tiny import brevity, fit, vowels
from torch.testing import assert_close

from lit_mogrpo.callbacks import (
    BalancedAdvantage,
    DrGRPOAdvantage,
    FixedSpec,
    GDPOAdvantage,
    GRPOAdvantage,
    MOGRPOAdvantage,
)
from lit_mogrpo.callbacks.floors import MAX_MULTIPLIER
from lit_mogrpo.errors import InputError
from lit_mogrpo.types import Spec


def final_mean(*callbacks, steps=150, **options):
    module = Dial(**options)
    turn(module, *callbacks, steps=steps)
    return module.mean.item()


@pytest.mark.parametrize("rule", [MOGRPOAdvantage, GDPOAdvantage, BalancedAdvantage])
def test_a_base_floor_holds_a_reward_that_equal_weights_give_away(rule):
    assert final_mean(rule()) > 1.5
    assert abs(final_mean(rule(), FixedSpec(floors={"down": "base"}))) < 0.5


@pytest.mark.parametrize("floor", [-2, 1.5])
def test_the_rest_is_maximised_up_to_a_floor_that_is_a_number(floor):
    spec = FixedSpec({"down": 0}, floors={"down": floor})
    assert final_mean(MOGRPOAdvantage(), spec, steps=300, spread=0.5) == pytest.approx(-floor, abs=0.5)


def test_differences_between_prompts_do_not_reach_a_base_floor():
    means = [final_mean(MOGRPOAdvantage(), FixedSpec(floors={"down": "base"}), spread=s) for s in (0, 100)]
    assert means[0] == pytest.approx(means[1], abs=1e-9)


@pytest.mark.parametrize("scale", [(1000, 1), (1, 1000), (1, 1e-8)])
def test_floors_ignore_reward_scale(scale):
    def mean(scale):
        spec = FixedSpec(floors={"up": "base", "down": -0.5 * scale[1]})
        return final_mean(MOGRPOAdvantage(), spec, steps=40, scale=scale)

    assert mean(scale) == pytest.approx(mean((1, 1)), abs=1e-9)


def test_a_floor_that_is_met_with_room_changes_nothing():
    spec = FixedSpec(floors={"down": -1000})
    assert final_mean(MOGRPOAdvantage(), spec, steps=20) == pytest.approx(
        final_mean(MOGRPOAdvantage(), steps=20)
    )


@pytest.mark.parametrize("floor", [1000, 1e300])
def test_a_floor_out_of_reach_is_reported_once_and_leaves_advantages_bounded(floor, caplog):
    module, rule = Dial(), MOGRPOAdvantage()
    trainer = turn(module, rule, FixedSpec(floors={"down": floor}), steps=40)
    assert caplog.text.count("The floor of down") == 1
    assert trainer.callback_metrics["floor/down/multiplier"] == MAX_MULTIPLIER
    assert torch.cat(module.advantages).abs().max() <= math.sqrt(2 * 7)


def test_a_multiplier_lets_go_once_its_floor_is_met():
    rule, rewards = MOGRPOAdvantage(), torch.randn(2, 8, 2, generator=torch.Generator().manual_seed(0))
    spec = Spec(("a", "b"), torch.ones(2, 2), {"b": 5})
    for _ in range(500):
        rule(rewards, spec)
    for _ in range(10):
        rule(rewards + 10, spec)
    assert rule.multipliers["b"].value == 0


@pytest.mark.parametrize("value", [math.nan, 0.0, 1.0, 2.0])
def test_a_floor_on_a_missing_or_constant_reward_stays_finite(value):
    rule, rewards = MOGRPOAdvantage(), torch.tensor([[[0.0, value], [1.0, value]]])
    advantages = rule(rewards, Spec(("a", "b"), torch.ones(1, 2), {"b": 1}))
    assert advantages[0, 0] < 0 < advantages[0, 1]
    assert (rule.multipliers["b"].value > 0) == (value == 0)


def test_validation_does_not_move_the_multipliers():
    class Validating(Dial):
        def validation_step(self, batch):
            rewards = super().validation_step(batch)["rewards"]
            self.advantage(rewards, Spec(self.reward_names, torch.ones(len(rewards), 2), {"down": 9}))

    rule = MOGRPOAdvantage()
    turn(Validating(), rule, FixedSpec(floors={"down": 9}), steps=3, held_out=4)
    assert rule.multipliers["down"].steps == 3


@pytest.mark.parametrize("rule", [GRPOAdvantage, DrGRPOAdvantage])
def test_a_rule_that_adds_before_normalising_refuses_floors(rule):
    module = Dial()
    with pytest.raises(InputError, match=r"cannot honour spec\.floors"):
        turn(module, rule(), FixedSpec(floors={"up": 0}))
    assert not module.weights
    with pytest.raises(InputError, match=r"cannot honour spec\.floors"):
        rule()(torch.eye(2)[None], Spec(("a", "b"), torch.ones(1, 2), {"a": 0}))


def test_a_base_floor_asks_a_module_of_ones_own_for_the_base_rewards():
    with pytest.raises(InputError, match=r"spec\.base_rewards"):
        MOGRPOAdvantage()(torch.eye(2)[None], Spec(("a", "b"), torch.ones(1, 2), {"a": "base"}))


@pytest.mark.parametrize("options", [{"loss": {"beta": 0}}, {"lora": {"rank": 2}}], ids=str)
def test_base_rewards_are_those_of_the_untrained_model_on_the_same_prompts(llama, options):
    floors = FixedSpec(floors={"vowels": "base"})
    _, trained = fit(llama, (vowels, brevity), steps=3, callbacks=[floors], optimizer={"lr": 0.03}, **options)
    _, untrained = fit(llama, (vowels, brevity), steps=3, optimizer={"lr": 0}, **options)
    for ours, theirs in zip(trained.results, untrained.results, strict=True):
        assert_close(ours.spec.base_rewards, theirs.scores.rewards.mean(1))
    assert not torch.equal(trained.results[-1].scores.rewards, untrained.results[-1].scores.rewards)
    assert ("kl" in trained.metrics[0]) == ("loss" not in options)


def floored(rule, *columns, floor, base=None):
    rewards = torch.tensor(columns, dtype=torch.float64).T[None]
    rule(rewards, Spec(("a", "b"), torch.ones(1, 2), {"b": floor}, base_rewards=base and rewards.mean(1)))
    return rule.multipliers["b"].value


def test_a_multiplier_lets_go_of_a_floor_at_the_top_score():
    rule = MOGRPOAdvantage()
    assert [floored(rule, [0, 1], [0, 1], floor=1) for _ in range(40)][-1] == MAX_MULTIPLIER
    assert [floored(rule, [0, 1], [1, 1], floor=1) for _ in range(150)][-1] < 0.05


@pytest.mark.parametrize(("value", "size"), [(0.7, 6), (0.1, 12)])
def test_rounding_in_a_base_floor_is_no_shortfall(value, size):
    assert floored(MOGRPOAdvantage(), range(size), [value] * size, floor="base", base=True) == 0


def test_with_one_prompt_a_step_a_floor_still_holds_the_mean():
    rule = MOGRPOAdvantage()
    levels = ([5] * 9 + [-45]) * 30
    values = [floored(rule, [0, 1], [level - 1, level + 1], floor=1) for level in levels]
    assert min(values[-10:]) > 0.5
