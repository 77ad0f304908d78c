"""mogrpo-train, as users call it."""

import csv
import dataclasses
import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from tiny import ROWS, make_model, weights
from transformers import AutoModelForCausalLM, AutoTokenizer

from lit_mogrpo import train
from lit_mogrpo.callbacks import Advantage
from lit_mogrpo.cli.arguments import for_hydra
from lit_mogrpo.cli.config import OPTIONS, instantiate
from lit_mogrpo.errors import InputError


def config(*overrides):
    with initialize_config_module("lit_mogrpo_conf", version_base="1.3"):
        return compose("train", for_hydra(list(overrides)))


def raises(completions):
    raise KeyError("score")


def too_few(completions):
    return [1.0]


def infinite(completions):
    return [math.inf] * len(completions)


def never_applies(completions):
    return [None] * len(completions)


def metric_rows(folder):
    with Path(folder, "metrics.csv").open() as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


def test_a_run_folder_records_the_run(command, capsys):
    command(
        "output_dir=out",
        "rewards=[chrf,length,flesch]",
        "data.val_size=2",
        "+rewards.na=test_command.never_applies",
    )
    files = {"config.yaml", "metrics.csv", "completions.jsonl", "summary.json", "checkpoints", "model"}
    files.add("report.html")
    assert {path.name for path in Path("out").iterdir()} == files
    assert OmegaConf.load("out/config.yaml").trainer.max_steps == 3

    summary = json.loads(Path("out/summary.json").read_text())
    records = [json.loads(line) for line in Path("out/completions.jsonl").read_text().splitlines()]
    trained = [r for r in records if r["split"] == "train"]
    assert (summary["format_version"], summary["steps"]) == (1, 3)
    assert summary["completion_tokens"] == sum(r["length"] for r in trained)
    assert len(trained) == (4 + 2 + 4) * 8
    for moment, step in (("before", 0), ("after", 3)):
        held_out = [r for r in records if (r["split"], r["step"]) == ("val", step)]
        assert summary[moment]["flesch"] == pytest.approx(sum(r["rewards"]["flesch"] for r in held_out) / 2)
        assert summary[moment]["na"] is None
        assert not {r["prompt"] for r in held_out} & {r["prompt"] for r in trained}

    rows = metric_rows("out")
    assert [(row["step"], "loss" in row) for row in rows] == [
        (0, False),
        (1, True),
        (2, True),
        (3, True),
        (3, False),
    ]
    per_reward = {f"reward/flesch/{name}" for name in ("mean", "std", "tie_rate", "advantage_corr")}
    phases = {f"time/{name}" for name in ("sample", "score", "reference", "update")}
    assert per_reward | phases | {"kl", "entropy", "length", "truncation_rate"} <= rows[1].keys()
    assert 0 < sum(row.get(phase, 0) for row in rows for phase in phases) <= summary["train_seconds"]

    printed = capsys.readouterr().out
    assert all(text in printed for text in ("chrf=", "length=", "flesch=", "Held-out reward", "\nafter  "))

    assert Path("out/model/model.safetensors").stat().st_mode == Path("out/config.yaml").stat().st_mode
    model = AutoModelForCausalLM.from_pretrained("out/model")
    assert 0 < (weights(model) - weights(make_model())).abs().max() < 1e-4
    assert (
        model.generate(
            **AutoTokenizer.from_pretrained("out/model")("a", return_tensors="pt"), max_new_tokens=2
        ).ndim
        == 2
    )
    assert torch.load("out/checkpoints/last.ckpt")["global_step"] == 3


def test_a_setting_without_effect_is_pointed_out(command, caplog):
    command("trainer.max_steps=1", "loss.clip_high=0.28", "loss.passes=2")
    assert "no effect" not in caplog.text
    command("trainer.max_steps=1", "loss.clip_high=0.28")
    assert "loss.clip_high has no effect" in caplog.text


def test_validation_repeats_its_draws_and_can_run_between_steps(command):
    command("output_dir=out", "optimizer.lr=0", "trainer.max_steps=6", "trainer.val_check_interval=3")
    rows = [row for row in metric_rows("out") if "val/entropy" in row]
    assert [row["step"] for row in rows] == [0, 3, 6]
    assert len({row["val/entropy"] for row in rows}) == 1


@pytest.mark.parametrize(("epochs", "steps"), [("null", train.DEFAULT_STEPS), (11, 22)])
def test_the_default_length_yields_to_max_epochs(command, epochs, steps):
    command(
        "output_dir=out",
        "trainer.max_steps=null",
        f"trainer.max_epochs={epochs}",
        "optimizer.schedule=cosine",
    )
    assert json.loads(Path("out/summary.json").read_text())["steps"] == steps


BEFORE_LOADING = {
    "data.path=nowhere.csv": "nowhere.csv does not exist",
    "data.path=???": "needs a value for data.path",
    "data.path=bare.csv": "'chrf' needs a column 'reference'",
    "data.path=long.csv": "too long",
    "+data.colour=red": "colour",
    "rollout.group_size=1": "rollout.group_size is 1",
    "rollout.group_size=many": "rollout.group_size",
    "rollout.temperature=0": "rollout.temperature",
    "+rollout.min_p=0.1": "rollout.min_p",
    "loss.normalizer=mean": "sequence, token, constant",
    "+lr=1": "Unknown setting: lr",
    "seed=-1": "seed",
    "rewards=[]": "no rewards",
    "+rewards.mine=no_such_module.f": "the reward 'mine'",
    "spec.weights={bleu:1}": "names 'bleu'",
    "model.name=./nowhere/model": "Cannot load model.name",
    "trainer.max_steps=0": "trainer.max_steps",
    "strategy.offload_optimizer=true": "Offloading needs",
    "lora.alpha=8": "needs lora.rank",
    "lora.merge=true": "no adapter to merge",
    "resume=nowhere": "not a checkpoint",
    "trainer.precision=bf16-true": "bf16-true",
    "+trainer.accumulate_grad_batches=2": "data.batch_size",
    "+trainer.colour=red": "colour",
    "+trainer.strategy=ddp": "Set strategy to ddp",
    "trainer.max_step=3": "Unknown setting: trainer.max_step. Did you mean trainer.max_steps?",
    "lr=0.1": "Did you mean optimizer.lr?",
    "advantage=mogrpo": "Did you mean mo_grpo?",
    "prompts.csv": "Settings are KEY=VALUE",
    "rewards=[chrf": "Cannot make sense of 'rewards=[chrf'",
    "data.template=${nowhere}": "nowhere",
    "trainer.devices=1,2": "--multirun",
    "logger.wandb.offline=true": "Choose the logger",
    "advantage._target_=collections.Counter": "must subclass Advantage",
    "learning_rate=0.1": "Did you mean optimizer.lr?",
    "--num_generations=4": "write rollout.group_size=VALUE",
    "model=openai-community/gpt2": "set model.name",
    "logger=mlflow": "It has: tensorboard, wandb",
    "checkpoint.every_n_steps=0": "checkpoint.every_n_steps",
    "data.encoding=klingon": "unknown encoding",
    "data.columns.reference=answer": "no 'answer' column, only: prompt, reference",
}
AFTER_LOADING = {
    "+rewards.mine=test_command.raises": "'mine' raised KeyError",
    "+rewards.mine=test_command.too_few": "'mine' returned 1 score",
    "+rewards.mine=test_command.infinite": "'mine' returned inf",
}


@pytest.mark.parametrize(("override", "message"), (BEFORE_LOADING | AFTER_LOADING).items())
def test_a_mistake_gives_a_short_message_and_leaves_no_folder(command, monkeypatch, override, message):
    if override in BEFORE_LOADING:
        monkeypatch.delattr("lit_mogrpo.lm.module.load_model")
    with pytest.raises(SystemExit) as exit_info:
        command("output_dir=out", "data.val_size=2" if override in AFTER_LOADING else "seed=0", override)
    assert message in exit_info.value.code
    assert len(exit_info.value.code) < 400
    assert not Path("out").exists()


QUICK = """
import sys
from lit_mogrpo.{} import main
try:
    main()
finally:
    print("heavy:", {{"torch", "lightning", "transformers"}} & set(sys.modules))
"""


@pytest.mark.parametrize(
    ("entry", "argument", "status", "text"),
    [
        ("train", "--help", 0, "data=file data.path=prompts.csv"),
        ("eval", "-h", 0, "hypotheses=outputs.txt"),
        ("cli.report", "--help", 0, "RUN [RUN ...]"),
        ("train", "rewards=[chrf,bleu]", 1, "rewards has no 'bleu'. Did you mean bleurt?"),
        ("train", "rollout.group_size=1", 1, "use at least 2"),
        ("train", "rewards=[nowhere.py:f]", 1, "nowhere.py does not exist"),
    ],
)
def test_help_and_mistakes_do_not_wait_for_torch(tmp_path, entry, argument, status, text):
    arguments = [sys.executable, "-c", QUICK.format(entry), argument]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, "heavy: set()")
    assert text in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "my prompts (1).csv",
        "質問.csv",
        "Say, in short: {prompt}",
        "{prompt} now",
        "it's a=b\\",
        "a#b",
        "[v2] a.csv",
        "a, b.csv",
    ],
)
def test_text_needs_no_second_pair_of_quotes(text):
    arguments = for_hydra([f"data.path={text}"])
    assert for_hydra(arguments) == arguments
    assert (config(*arguments).data.path, config(*arguments).data._target_) == (
        text,
        "lit_mogrpo.data.FileDataModule",
    )


def test_a_sweep_is_not_taken_for_text_and_the_last_list_of_rewards_holds():
    sweep = ["-m", "data=file", "data.template=Say: {prompt},Tell: {prompt}"]
    assert for_hydra(sweep) == sweep
    assert list(config("rewards=[mine.py:f]", "rewards=[chrf]").rewards) == ["chrf"]
    assert list(config("rewards=chrf,mine.py:f").rewards) == ["chrf", "f"]
    with pytest.raises(InputError, match=r"as in 'spec\.weights={a:1,b:2}'"):
        for_hydra(["spec.weights=a:1", "spec.weights=b:2"])


def interrupts(completions, trainer_state, signal_number):
    if trainer_state.global_step == 1:
        signal.raise_signal(signal_number[0])
    return list(map(len, completions))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_step_saves_and_exits_as_a_failure(command, number):
    Path("rows.json").write_text(json.dumps([row | {"signal_number": number} for row in ROWS]))
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as exit_info:
        command("output_dir=out", "+rewards.mine=test_command.interrupts")
    assert exit_info.value.code == 128 + number
    assert torch.load("out/checkpoints/last.ckpt")["global_step"] == 2
    assert Path("out/model/model.safetensors").exists()
    assert signal.getsignal(number) == handler


def test_a_run_never_overwrites_another(command):
    command()
    command()
    first, _ = Path("runs").iterdir()
    contents = {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match="in use already"):
        command(f"output_dir={first}")
    assert contents == {path: path.read_bytes() for path in first.rglob("*") if path.is_file()}


def test_the_quickstart_is_the_default_but_does_not_leak_into_other_data():
    assert config() == config("experiment=quickstart")
    assert config("advantage=grpo", "seed=1").optimizer == config().optimizer
    assert config("data=wmt").rollout.max_new_tokens != config().rollout.max_new_tokens


def test_the_config_has_the_defaults_of_the_python_options():
    cfg = config("data=file")
    for key, kind in OPTIONS.items():
        assert OmegaConf.to_container(cfg[key]) == dataclasses.asdict(kind())


def test_each_advantage_has_a_config():
    targets = {name: config(f"advantage={name}").advantage for name in ("mo_grpo", "grpo", "dr_grpo", "gdpo")}
    for name, node in targets.items():
        advantage = instantiate("advantage", node)
        assert isinstance(advantage, Advantage)
        assert type(advantage).__name__.lower() == name.replace("_", "") + "advantage"


def test_smollm2_trains_on_wmt_on_the_shared_path(real_data, tmp_path):
    small = ["trainer.max_steps=2", "data.batch_size=2", "data.val_size=2", "rollout.max_new_tokens=12"]
    data = ["data=wmt", "data.pair=de-en", f"data.path='{real_data}'", "rewards=[chrf,flesch]"]
    arguments = [sys.executable, "-m", "lit_mogrpo.train", *data, *small, "checkpoint.every_n_steps=null"]
    done = subprocess.run([*arguments, "output_dir=out"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "padded batches" not in done.stdout + done.stderr
    _, first, second, _ = metric_rows(tmp_path / "out")
    assert max(first["log_prob_gap"], second["log_prob_gap"]) < 1e-4
    assert first["kl"] < 1e-8 < second["kl"]
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out/model").num_parameters() > 1e8
