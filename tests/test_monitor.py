import itertools
import json

import numpy as np
import pytest
import torch
from simulated import Dial, turn
from test_callbacks import favourite_arm
from tiny import make_trainer

from lit_mogrpo.callbacks import (
    BalancedAdvantage,
    BestCheckpoint,
    FixedSpec,
    GRPOAdvantage,
    MOGRPOAdvantage,
    RewardMonitor,
)
from lit_mogrpo.callbacks.held_out import Step
from lit_mogrpo.errors import InputError
from lit_mogrpo.functional.estimates import estimate


def found(module, *callbacks, **options):
    monitor = RewardMonitor()
    turn(module, *callbacks, monitor, **options)
    return {(finding["kind"], finding["reward"]): finding for finding in monitor.findings}


def agreeing(x, luck, offsets):
    return x[..., None] + 2 * luck[..., :2] + offsets


def test_a_reward_that_falls_while_another_rises_is_named_once(caplog):
    findings = found(Dial(spread=1, lr=0.3), MOGRPOAdvantage(), steps=60)
    assert list(findings) == [("sacrificed", "down")]
    assert caplog.text.count("down is being sacrificed: in training it fell from") == 1
    assert "while up rose from" in caplog.text


def test_held_out_prompts_show_a_fall_that_differences_between_prompts_hide_in_training():
    findings = found(Dial(spread=30), MOGRPOAdvantage(), steps=30, held_out=32)
    assert list(findings) == [("held_out_loss", "down")]


@pytest.mark.parametrize(
    "spec", [FixedSpec({"down": 0}), FixedSpec(floors={"down": -50})], ids=["no weight", "floor"]
)
def test_a_fall_that_the_spec_allows_is_not_reported(spec):
    assert not found(Dial(spread=1, lr=0.3), MOGRPOAdvantage(), spec, steps=60, held_out=32)


def test_a_missed_floor_is_reported():
    findings = found(Dial(agreeing), MOGRPOAdvantage(), FixedSpec(floors={"up": 50}), steps=5, held_out=32)
    assert "against 50" in findings["held_out_floor", "up"]["message"]


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_joint_gains_raise_no_alarm(seed):
    assert not found(Dial(lr=0, seed=seed), MOGRPOAdvantage(), steps=200, held_out=32)
    assert not found(Dial(agreeing, seed=seed), MOGRPOAdvantage(), steps=50, held_out=32)


def test_a_quiet_reward_has_no_influence_under_grpo_alone():
    findings = found(Dial(agreeing, scale=(100, 1)), GRPOAdvantage(), steps=6)
    assert list(findings) == [("no_influence", "down")]
    assert findings["no_influence", "down"]["step"] == 4
    assert not found(Dial(agreeing, scale=(100, 1)), MOGRPOAdvantage(), steps=20)
    assert not found(Dial(agreeing), MOGRPOAdvantage(), FixedSpec({"down": 0.01}), steps=20)


def test_a_reward_that_the_others_serve_needs_no_say_of_its_own():
    def rewards(x, luck, offsets):
        return torch.stack([luck[..., 0], luck[..., 1], luck[..., 0] + luck[..., 1] + 0.2 * x], -1)

    assert not found(Dial(rewards, ("a", "b", "both")), BalancedAdvantage(), steps=20)


@pytest.mark.parametrize("value", [0.2, torch.nan])
def test_a_reward_that_is_always_tied_is_reported(value):
    def rewards(x, luck, offsets):
        return torch.stack([x, torch.full_like(x, value)], -1)

    assert list(found(Dial(rewards), MOGRPOAdvantage(), steps=10)) == [("tied", "down")]


def test_what_a_floor_takes_from_the_others_is_no_fault_of_the_rule():
    def rewards(x, luck, offsets):
        return torch.cat([x[..., None], luck], -1)

    assert not found(Dial(rewards, tuple("abcd")), MOGRPOAdvantage(), FixedSpec(floors={"a": 3}), steps=20)


def test_it_can_stop_the_run():
    trainer = turn(Dial(scale=(100, 1)), GRPOAdvantage(), RewardMonitor(stop=True), steps=50)
    assert trainer.global_step == 4


def test_a_module_that_returns_no_rewards_is_told_to():
    with pytest.raises(InputError, match="training_step to return a dict with `rewards`"):
        favourite_arm(MOGRPOAdvantage(), RewardMonitor())


@pytest.mark.parametrize(("count", "quantile"), [(8, 3.0), (20, 2.539)])
def test_small_samples_are_held_to_students_quantile(count, quantile):
    values = torch.tensor([-1.0, 1.0] * (count // 2))
    error = estimate(values).error
    assert estimate(values + 1.02 * quantile * error).above_zero(2.326)
    assert not estimate(values + 0.98 * quantile * error).above_zero(2.326)


def peaks(x, luck, offsets):
    """As x grows, `up` gains for ever and `down` only up to 1."""
    return torch.stack([x, -(x - 1).abs()], -1) + offsets


def best_mean(folder, *callbacks, rewards=peaks, steps=63):
    best = BestCheckpoint(folder / "best.json", folder / "best.ckpt")
    module = Dial(rewards, spread=0.3)
    turn(module, best, MOGRPOAdvantage(), *callbacks, steps=steps, held_out=32, val_check_interval=4)
    checkpoint = torch.load(folder / "best.ckpt")
    assert checkpoint["global_step"] == json.loads((folder / "best.json").read_text())["step"]
    return checkpoint["state_dict"]["mean"].item(), module.mean.item()


def test_the_best_checkpoint_is_the_last_before_an_objective_is_sacrificed(tmp_path):
    best, last = best_mean(tmp_path, FixedSpec({"up": 3}), steps=83)
    assert best == pytest.approx(2, abs=0.25)
    assert last > 2.5


def test_a_reward_that_never_moves_does_not_decide_the_best_checkpoint(tmp_path):
    best, last = best_mean(tmp_path, rewards=lambda x, *_: torch.stack([x, 0 * x], -1), steps=12)
    assert best == last


def test_the_best_checkpoint_keeps_the_floors(tmp_path):
    class Unheeding(FixedSpec):
        def on_train_batch_start(self, trainer, module, batch, index):
            super().on_train_batch_start(trainer, module, batch, index)
            batch["spec"].floors = {}

    best, last = best_mean(tmp_path, Unheeding({"down": 0}, floors={"down": "base"}))
    assert best == pytest.approx(2, abs=0.25)
    assert last > 2.5


def test_the_last_step_can_be_the_best(tmp_path):
    (tmp_path / "best.json").write_text('{"step": 99, "rank": [0, 99]}')  # An earlier run's.
    best, last = best_mean(tmp_path, rewards=agreeing, steps=6)
    assert best == last


@pytest.mark.parametrize("weight", [1, 10])
def test_no_influence_is_found_whatever_the_weights(weight):
    findings = found(Dial(agreeing, scale=(1000, 1)), GRPOAdvantage(), FixedSpec({"up": weight}), steps=8)
    assert list(findings) == [("no_influence", "down")]


def test_rewards_that_determine_each_other_keep_their_say_under_mo_grpo():
    def rewards(x, luck, offsets):
        return torch.stack([x, -x, luck[..., 0]], -1)

    assert not found(Dial(rewards, ("up", "down", "other"), lr=0), MOGRPOAdvantage(), steps=10)


@pytest.mark.parametrize(("end", "sacrificed"), [(4.6, False), (0.7, True)])
def test_a_reward_may_give_back_a_little_of_an_early_rise(end, sacrificed):
    steps = itertools.count()

    def rewards(x, luck, offsets):
        step = next(steps)
        return (
            torch.tensor([step / 50, np.interp(step, [5, 6, 100, 200], [0, 5, 5, end])]) + 0.1 * luck[..., :2]
        )

    assert (("sacrificed", "down") in found(Dial(rewards), MOGRPOAdvantage(), steps=300)) == sacrificed


def test_waiting_steps_survive_a_reused_tensor_and_another_group_size():
    monitor, trainer, ones = RewardMonitor(), make_trainer(), torch.ones(1, 2)
    monitor.names, monitor.floors, buffer = ("up", "down"), {}, torch.zeros(1, 8, 2)
    for step in range(300):
        rewards = buffer.fill_(step)[:, : 4 if step % 7 == 0 else 8]
        monitor.trained(trainer, Step(rewards, None, ones / 2, ones))
    assert monitor.first[:, 0].tolist() == list(range(256))
