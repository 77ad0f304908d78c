"""The control task through mogrpo-train and mogrpo-eval."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import pytest
import ranks
import torch
from omegaconf import OmegaConf
from test_command import config
from torch.testing import assert_close

from lit_mogrpo import eval as evaluation
from lit_mogrpo import train
from lit_mogrpo.cli.config import CONTROL_OPTIONS
from lit_mogrpo.control import Bandit, ControlModule, ControlPolicy

EXPERIMENTS = ("bandit", "fruit_tree", "reacher", "reacher_noisy")
QUIET = "+trainer.enable_progress_bar=false"
TREASURE = ("env.id=deep-sea-treasure-v0", "env.max_steps=20", "data.val_size=3", QUIET)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv)


def call(entry, folder, *overrides):
    sys.argv = ["command", *overrides, f"output_dir={folder}"]
    entry.main()
    return json.loads(Path(folder, "summary.json").read_text())


def weights(folder):
    return ranks.flat(ControlPolicy.load(Path(folder, "model")).state_dict())


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_trains_and_its_policy_is_evaluated(name):
    summary = call(train, "run", f"experiment={name}", "trainer.max_steps=2", "data.val_size=2")
    result = call(evaluation, "test", "model.name=run/model", "data.test_size=2")
    assert summary["steps"] == 2
    assert list(result["scores"]) == [*summary["after"], "truncation_rate"]
    assert (result["front"] is not None) == (name == "fruit_tree")


def test_the_bandit_is_the_papers():
    cfg = config("experiment=bandit")
    assert (cfg.env.arms, list(cfg.env.std), len(cfg.model.hidden)) == (50, [10, 1, 0.1], 3)
    assert (cfg.rollout.group_size, cfg.data.batch_size, cfg.trainer.max_steps) == (8, 1, 5000)


def test_the_config_has_the_defaults_of_the_python_module():
    cfg, module = config("env=bandit"), ControlModule(Bandit())
    for key in ("model", "rollout", "loss", "optimizer"):
        options = getattr(module, f"{key}_options")
        assert isinstance(options, CONTROL_OPTIONS[key])
        assert OmegaConf.to_container(cfg[key]) == dataclasses.asdict(options)


def test_the_reacher_learns_and_is_scored_per_step():
    summary = call(train, "run", "experiment=reacher", "trainer.max_steps=25", "data.val_size=32", QUIET)
    assert list(summary["after"]) == ["r1", "r2", "r3", "r4"]
    assert sum(summary["before"].values()) == pytest.approx(1.18, abs=0.15)
    assert 1.5 < sum(summary["after"].values()) < 1.76
    assert summary["completion_tokens"] == 25 * 16 * 50
    assert max(row.get("log_prob_gap", 0) for row in ranks.metrics("run")) < 1e-5


def test_only_the_noisy_reachers_first_reward_is_noisy():
    for name in ("reacher", "reacher_noisy"):
        call(train, name, f"experiment={name}", "trainer.max_steps=1", "data.val_size=1", QUIET)
    clean, noisy = (ranks.metrics(name) for name in ("reacher", "reacher_noisy"))
    assert clean[0] == noisy[0]
    assert noisy[1]["reward/r1/std"] > 1.5 * clean[1]["reward/r1/std"]
    assert noisy[1]["reward/r2/std"] == clean[1]["reward/r2/std"]


@pytest.mark.parametrize(("more", "rows"), [((), [4, 8]), (("trainer.val_check_interval=5",), [4, 8, 10])])
def test_only_logged_steps_are_recorded_and_each_once(more, rows):
    overrides = ("experiment=bandit", "trainer.max_steps=10", QUIET)
    assert call(train, "some", *overrides, "trainer.log_every_n_steps=4", *more)["steps"] == 10
    call(train, "all", *overrides, "trainer.log_every_n_steps=1")
    some, every = ([row for row in ranks.metrics(name) if "loss" in row] for name in ("some", "all"))
    assert some == [every[step - 1] for step in rows]
    assert {record["step"] for record in ranks.completions("some") if record["split"] == "train"} == {4, 8}
    assert torch.equal(weights("some"), weights("all"))


def test_a_resumed_run_is_the_unbroken_one(monkeypatch):
    monkeypatch.setattr("lit_mogrpo.data.starts.EPOCH_STEPS", 4)
    overrides = (*TREASURE, "spec=dirichlet", "loss.beta=0.1", "advantage=balanced", "data.batch_size=1")
    call(train, "whole", *overrides, "trainer.max_steps=140")
    call(train, "parts", *overrides, "trainer.max_steps=131")
    call(train, "parts", "resume=parts", "trainer.max_steps=140")
    assert torch.equal(weights("whole"), weights("parts"))
    monitors = [ranks.checkpoint(name)["callbacks"]["RewardMonitor"] for name in ("whole", "parts")]
    assert_close(*((monitor["latest"], monitor["waiting"]) for monitor in monitors))
    with pytest.raises(SystemExit, match=r"env\.max_steps was 20 and is 21"):
        call(train, "parts", "resume=parts", "env.max_steps=21")


@pytest.mark.parametrize("strategy", ["ddp", "zero3"])
def test_two_ranks_make_the_same_run(strategy, tmp_path):
    overrides = (*TREASURE, "spec=dirichlet", "loss.beta=0.1", "trainer.max_steps=3")
    job = ranks.start(
        2, *overrides, "data.batch_size=1", f"strategy={strategy}", f"output_dir={tmp_path}/two"
    )
    call(train, "one", *overrides, "data.batch_size=2")
    assert job.wait() == [0, 0], job.messages
    assert ranks.completions("two") == ranks.completions("one")
    assert_close(weights("two"), weights("one"), atol=1e-4, rtol=0)


def test_a_run_can_start_from_a_saved_policy_and_keep_its_best():
    call(train, "first", *TREASURE, "trainer.max_steps=2", "trainer.val_check_interval=1")
    assert ControlPolicy.load("first/best").hidden == [64, 64, 64]
    call(train, "second", *TREASURE, "model.name=first/model", "trainer.max_steps=1", "optimizer.lr=0")
    assert torch.equal(weights("first"), weights("second"))
    for override, message in (
        ("spec=dirichlet", "fixed weights"),
        ("model.hidden=[8]", "needs model.hidden"),
    ):
        with pytest.raises(SystemExit, match=message):
            call(train, "third", *TREASURE, "model.name=first/model", override)


def test_a_steered_policy_is_validated_under_its_weights():
    call(train, "run", *TREASURE, "spec=dirichlet", "trainer.max_steps=1")
    held_out = [
        [r["weights"] for r in ranks.completions("run") if (r["split"], r["step"]) == ("val", step)]
        for step in (0, 1)
    ]
    assert held_out[0] == held_out[1]
    assert len({weights["r1"] for weights in held_out[0]}) == 3


def test_an_evaluation_takes_the_runs_own_arms():
    overrides = ("experiment=bandit", "seed=5", "trainer.max_steps=1", "rollout.val_greedy=true", QUIET)
    after = call(train, "run", *overrides)["after"]
    for number, more in enumerate([(), ("seed=1", "rollout.val_greedy=true", "env.arms=50")]):
        scores = call(evaluation, f"test{number}", "model.name=run/model", *more)["scores"]
        assert scores["r1"] == pytest.approx(after["r1"])
    for override, message in {
        "experiment=bandit": "Set env=bandit env.arms=50 env.seed=5",
        "experiment=reacher": r"and the environment \(6, 9\)",
        "experiment=news": "is a control policy",
        "model.name=run": "is a run folder",
        "sweep.specs=[{r1:2}]": "trained on sampled weights",
        "baseline=reference": "setting of language models",
        "spec=dirichlet": "sweep.specs says",
        "optimizer.lr=1": "setting of training",
    }.items():
        with pytest.raises(SystemExit, match=message):
            call(evaluation, "refused", "model.name=run/model", override)
    Path("run/model").rename("moved")
    with pytest.raises(SystemExit, match=r"env\.seed=5"):
        call(evaluation, "refused", "model.name=moved", "env=bandit")
    moved = call(
        evaluation, "test", "model.name=moved", "env=bandit", "env.seed=5", "rollout.val_greedy=true"
    )
    assert moved["scores"]["r1"] == pytest.approx(after["r1"])


def test_the_default_length_yields_to_epochs_and_a_resume_may_repeat_the_env(monkeypatch):
    monkeypatch.setattr("lit_mogrpo.data.starts.EPOCH_STEPS", 3)
    monkeypatch.setattr(train, "DEFAULT_CONTROL_STEPS", 2)
    assert call(train, "run", "env=bandit", QUIET)["steps"] == 2
    assert call(train, "run", "env=bandit", QUIET, "resume=run", "trainer.max_epochs=2")["steps"] == 6


def test_a_sweep_takes_the_runs_profiles():
    profiles = ("spec=profiles", "spec.profiles={rich:{r1:5},quick:{r2:5}}")
    call(train, "run", *TREASURE, *profiles, "trainer.max_steps=1")
    front = call(evaluation, "test", "model.name=run/model")["front"]
    assert [point["name"] for point in front["points"]] == ["rich", "quick"]
    assert front["reference"] == pytest.approx({"r1": 0, "r2": -20.8})


REFUSED = {
    "task=control": "needs a value for env.id",
    "env.id=deep-sea-tresure-v0": "Did you mean: `deep-sea-treasure`",
    "env.id=water-reservoir-v0": "only discrete ones work",
    "env.id=CartPole-v1": "not an MO-Gymnasium environment",
    "env.id=fishwood-v0 env.reward_names=[a,a]": "2 different names",
    "env.id=fishwood-v0 env.noise={r3:1}": "the rewards are r1, r2",
    "env.id=fishwood-v0 env.noise=2": "env.noise must map",
    "env.id=fishwood-v0 env.max_steps=0": "env.max_steps must be",
    "env.id=fishwood-v0 +env.kwargs.depth=3": "unexpected keyword argument 'depth'",
    "env=bandit env.arms=1": "env.arms must be",
    "env=bandit env.std=[1,2]": "env.std must list three",
    "env=bandit model.hidden=[0]": "model.hidden must list",
    "env=bandit model.name=nowhere": "has no policy.json",
    "env=bandit +lora.rank=4": "Unknown setting: lora",
    "env=bandit +rollout.temperature=2": "rollout.temperature",
    "env=bandit spec.template='{prompt}{weights}'": "spec.template is for prompts",
    "env=bandit trainer.log_every_n_steps=0": "trainer.log_every_n_steps must be",
}


@pytest.mark.parametrize(("overrides", "message"), REFUSED.items())
def test_a_wrong_setting_is_refused_and_leaves_nothing(overrides, message):
    with pytest.raises(SystemExit, match=message):
        call(train, "run", *overrides.split())
    assert not Path("run").exists()


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mo_gymnasium", None)
    with pytest.raises(SystemExit, match=r"lit_mogrpo\[control\]"):
        call(train, "run", "experiment=reacher")
    assert call(train, "run", "experiment=bandit", "trainer.max_steps=1")["steps"] == 1


def test_a_run_folder_of_format_1_is_evaluated_and_resumed():
    shutil.copytree(Path(__file__).with_name("stored_control_run"), "run")
    rows, before = ranks.metrics("run"), weights("run")
    assert list(call(evaluation, "test", "model.name=run/model", "data.test_size=2")["scores"])[:3] == [
        "r1",
        "r2",
        "r3",
    ]
    assert call(train, "run", "resume=run", "trainer.max_steps=3")["steps"] == 3
    assert ranks.metrics("run")[: len(rows)] == rows
    assert 0 < (weights("run") - before).abs().max() < 2e-3
