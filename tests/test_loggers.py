"""Where metrics go: metrics.csv, TensorBoard and Weights & Biases."""

import csv
import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from ranks import finish, metrics, tiny_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_mogrpo.run_logs import MetricsFile


def scalars(folder, tag):
    return [
        (event.step, event.value) for event in EventAccumulator(f"{folder}/tensorboard").Reload().Scalars(tag)
    ]


def logged(folder, column):
    return [(row["step"], pytest.approx(row[column])) for row in metrics(folder) if column in row]


def test_tensorboard_has_what_metrics_csv_has_even_when_steps_are_made_again(command):
    run = ("logger=tensorboard", "output_dir=out", "resume=auto")
    command(*run, "trainer.max_steps=2")
    shutil.copy("out/checkpoints/last.ckpt", "early.ckpt")
    command(*run, "trainer.max_steps=4")
    shutil.copy("early.ckpt", "out/checkpoints/last.ckpt")
    command(*run, "trainer.max_steps=5")
    for column, steps in (("reward/flesch/mean", [1, 2, 3, 4, 5]), ("val/reward/chrf/mean", [0, 2, 5])):
        assert scalars("out", column) == logged("out", column)
        assert [step for step, _ in scalars("out", column)] == steps


def test_of_several_ranks_one_logs(llama, tmp_path):
    finish(
        2,
        *tiny_run(llama, tmp_path),
        "logger=tensorboard",
        "trainer.max_steps=2",
        f"output_dir={tmp_path}/out",
    )
    assert scalars(tmp_path / "out", "loss") == logged(tmp_path / "out", "loss")


@pytest.fixture
def no_account(monkeypatch, tmp_path):
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    yield
    import wandb

    wandb.teardown()


@pytest.mark.usefixtures("no_account")
def test_wandb_keeps_one_run_through_a_resume_and_gets_no_arguments_of_the_users_code(command):
    secret = "+rewards.mine={_target_:test_loggers.constant,_partial_:true,token:hunter2}"
    run = ("logger=[wandb,tensorboard]", "logger.wandb.offline=true", "trainer.max_steps=1", secret)
    command(*run, "output_dir=out")
    (file,) = Path("out/wandb").glob("offline-run-*/*.wandb")
    sent = file.read_bytes()
    assert all(text in sent for text in (b"val/reward/chrf/mean", b"log_prob_gap", b"optimizer.lr"))
    assert b"rewards.mine.token" not in sent
    command(*run, "output_dir=out", "resume=auto", "trainer.max_steps=2")
    command(*run, "output_dir=fork", "resume=out", "trainer.max_steps=3")
    ids = [OmegaConf.load(f"{folder}/config.yaml").logger.wandb.id for folder in ("out", "fork")]
    assert {each.name for each in Path("out/wandb").glob("offline-run-*/*.wandb")} == {f"run-{ids[0]}.wandb"}
    assert ids[0] != ids[1]


def constant(completions, token):
    return [1.0] * len(completions)


@pytest.mark.usefixtures("no_account")
def test_wandb_without_an_account_is_refused_before_the_model_loads(command, monkeypatch):
    monkeypatch.delattr("lit_mogrpo.lm.module.load_model")
    with pytest.raises(SystemExit, match=r"logger\.wandb\.offline=true"):
        command("logger=wandb", "output_dir=out")
    assert not Path("out").exists()


def test_a_logger_that_cannot_write_is_named(command):
    with pytest.raises(SystemExit, match="Cannot load TensorBoardLogger"):
        command("logger=tensorboard", "logger.tensorboard.save_dir=bare.csv")


def test_a_run_that_fails_at_once_leaves_no_logs(command):
    with pytest.raises(SystemExit, match="raised KeyError"):
        command("logger=tensorboard", "output_dir=out", "+rewards.mine=test_command.raises")
    assert not Path("out").exists()


@pytest.mark.parametrize("separator", ",;\t")
def test_no_name_in_metrics_csv_can_act_as_a_formula(tmp_path, separator):
    names = [
        "=1+1",
        "+a",
        "-a",
        "@SUM(A1)",
        " =a",
        'extra/a;"=cmd()',
        "extra/b\t@a",
        "extra/c\n=a",
        "extra/d,=a",
    ]
    logger = MetricsFile(tmp_path / "metrics.csv")
    for step in range(2):
        logger.log_metrics(dict.fromkeys([*names, "reward/f-1/mean"], 0.5), step)
    with logger.path.open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert [(len(row), row["reward/f-1/mean"]) for row in metrics(tmp_path)] == [(len(names) + 2, 0.5)] * 2
