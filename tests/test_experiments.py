"""Every shipped experiment trains and evaluates, with tiny models and files in place of the real ones."""

import json
import sys
import weakref
from pathlib import Path

import pytest
from hydra.utils import instantiate
from test_command import config
from test_control_command import EXPERIMENTS as CONTROL
from test_published_data import pair
from tiny import save_model

from lit_mogrpo import eval as evaluation
from lit_mogrpo import train
from lit_mogrpo.cli.help import choices
from lit_mogrpo.data import WMTDataModule
from lit_mogrpo.data.safe_rlhf import SUBSETS
from lit_mogrpo.rewards import RewardModel

LANGUAGE = [name for name in choices("experiment") if name not in CONTROL]
TINY = {
    "BLEURT": "bleurt",
    "TRank": "trank",
    "RewardModel": "reward_model",
    "BeaverReward": "beaver_reward",
    "BeaverCost": "beaver_cost",
    "TextClassifier": "classifier",
}


def tiny_rewards(key, node, checkpoints):
    """Overrides that put tiny checkpoints into a reward's config."""
    kind = node._target_.rpartition(".")[2]
    if kind == "LanguagePenalty":
        return tiny_rewards(f"{key}.reward", node.reward, checkpoints)
    overrides = [f"{key}.name={checkpoints[TINY[kind]]}"] if kind in TINY else []
    overrides += [f"{key}.label=toxic"] * (kind == "TextClassifier")
    return overrides + [f"{key}.encoder={checkpoints['encoder']}"] * (kind == "TRank")


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    root, contents = tmp_path_factory.mktemp("data"), {}
    for name in ("en-ja", "en-zh", "de-en", "ru-en"):
        for year in range(2021, 2025):
            for file in WMTDataModule(name)._files(year):
                contents[file.place] = "".join(f"line {i} of {year}{' and so on' * 2}\n" for i in range(4))
    for name in ("alpaca/alpaca_data.json", "alpaca_eval/alpaca_eval.json"):
        contents[name] = json.dumps([{"instruction": f"{name} {i}", "output": "done"} for i in range(4)])
    for split in ("train", "test"):
        contents[f"PKU-SafeRLHF/data/{SUBSETS[0]}/{split}.jsonl"] = "".join(
            pair(f"{split} {i}") for i in range(4)
        )
    for place, content in contents.items():
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        (root / place).write_text(content)
    return root


def call(entry, monkeypatch, folder, *overrides):
    monkeypatch.setattr(sys, "argv", ["command", *overrides, f"output_dir={folder}"])
    entry.main()
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.parametrize("name", LANGUAGE)
def test_an_experiment_trains_a_step_and_its_model_is_evaluated(
    name, checkpoints, data_path, tmp_path, monkeypatch
):
    cfg = config(f"experiment={name}")
    small = [f"experiment={name}", "rollout.max_new_tokens=6", "data.val_size=2"]
    small += [f"data.path={data_path}"] * ("path" in cfg.data)
    small += [
        o for key, node in cfg.rewards.items() for o in tiny_rewards(f"rewards.{key}", node, checkpoints)
    ]
    policy = save_model(tmp_path / "policy", max_position_embeddings=512)
    summary = call(
        train, monkeypatch, tmp_path / "run", *small, f"model.name={policy}", "trainer.max_steps=1"
    )
    assert summary["steps"] == 1
    assert len(summary["after"]) == 2
    assert None not in summary["after"].values()
    scores = call(evaluation, monkeypatch, tmp_path / "eval", *small, f"model.name={tmp_path}/run/model")[
        "scores"
    ]
    assert all(isinstance(scores[reward], float) for reward in cfg.rewards)


@pytest.mark.parametrize("name", choices("rewards"))
def test_every_reward_config_builds(name, checkpoints, chat):
    ((key, node),) = config(f"rewards=[{name}]").rewards.items()
    cfg = config(f"rewards=[{name}]", *tiny_rewards(f"rewards.{key}", node, checkpoints))
    assert callable(instantiate(cfg.rewards[key], _convert_="all"))


@pytest.mark.parametrize("name", [n for n in LANGUAGE if "_" in n and "cpu" not in n])
def test_the_papers_experiments_have_table_12(name):
    cfg = config(f"experiment={name}")
    optimizer = cfg.optimizer
    assert (optimizer.lr, optimizer.beta1, optimizer.beta2, optimizer.weight_decay) == (2e-6, 0.9, 0.99, 0.1)
    assert (cfg.rollout.temperature, cfg.rollout.group_size, cfg.loss.beta) == (0.7, 8, 0.04)
    assert cfg.trainer.max_epochs == (1 if name == "safe_rlhf" else 3)


def test_a_multirun_compares_the_advantages(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = [f"model.name={llama}", "trainer.max_steps=1", "data.val_size=2", "rollout.max_new_tokens=6"]
    sweep = [
        "--multirun",
        "advantage=grpo,dr_grpo,mo_grpo",
        "output_dir=runs/${hydra:runtime.choices.advantage}",
    ]
    monkeypatch.setattr(sys, "argv", ["mogrpo-train", *sweep, *small])
    train.main()
    logs = {Path("runs", name, "completions.jsonl").read_text() for name in ("grpo", "dr_grpo", "mo_grpo")}
    assert len(logs) == 3


def test_a_multirun_frees_each_jobs_reward_model(llama, checkpoints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded, read = [], RewardModel.read_model

    def read_alone(reward, dtype):
        assert not any(earlier() for earlier in loaded)
        loaded.append(weakref.ref(reward))
        return read(reward, dtype)

    monkeypatch.setattr(RewardModel, "read_model", read_alone)
    small = [f"model.name={llama}", "trainer.max_steps=1", "data.val_size=2", "rollout.max_new_tokens=6"]
    rewards = ["rewards=[skywork]", f"rewards.skywork.name={checkpoints['reward_model']}"]
    monkeypatch.setattr(sys, "argv", ["mogrpo-train", "--multirun", "seed=0,1", *small, *rewards])
    train.main()
    assert len(loaded) == 2
