"""A run that is killed, stopped or moved goes on as if it had not been."""

import json
import os
import random
import resource
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest
from ranks import Job, checkpoint, command, completions, finish, flat, metrics, moments, start, tiny_run
from tiny import assert_close_overall, save_model, vowels

from lit_mogrpo.callbacks import FixedSpec
from lit_mogrpo.lm import LanguageModelModule

SETTINGS = (
    "trainer.max_epochs=2",
    "optimizer.schedule=cosine",
    "trainer.val_check_interval=3",
    "optimizer.lr=0.001",
)
RANKS = {
    "one": (1, "data.batch_size=4"),
    "ddp": (2, "data.batch_size=2", "strategy=ddp"),
    "zero2": (2, "data.batch_size=2", "strategy=zero2"),
    "zero3": (2, "data.batch_size=2", "strategy=zero3"),
    "zero3_lora_bf16": (
        2,
        "data.batch_size=2",
        "strategy=zero3",
        "lora.rank=3",
        "trainer.precision=bf16-mixed",
    ),
}


class CountingSpec(FixedSpec):
    """Its weights depend on state that only a checkpoint can bring back."""

    calls = 0

    def on_train_batch_start(self, *arguments):
        self.calls += 1
        self.weights = {"vowels": 1 + self.calls % 3}
        super().on_train_batch_start(*arguments)

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Of one layer, as ZeRO-3's time goes with the number of tensors."""
    return save_model(tmp_path_factory.mktemp("llama"), num_hidden_layers=1)


@pytest.fixture
def base(llama, tmp_path):
    return [
        *tiny_run(llama, tmp_path),
        *SETTINGS,
        "spec._target_=test_resume.CountingSpec",
        "model.micro_batch_tokens=null",
    ]


def record(folder):
    """All that a run leaves behind, but for its timings."""
    summary = json.loads(Path(folder, "summary.json").read_text())
    (weights,) = Path(folder, "model").glob("*.safetensors")
    names = sorted(path.name for path in Path(folder).rglob("*"))
    return completions(folder), metrics(folder), summary | {"train_seconds": 0}, weights.read_bytes(), names


def killed_at(step, delay, *arguments):
    """Runs the command. Once it has made `step` steps, rank 0 dies by SIGKILL `delay` seconds into a rollout.

    With no `delay`, it dies in the middle of its next save.
    """
    rollout = LanguageModelModule.rollout

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def half_saved(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        die()

    def armed(module, *given):
        if module.global_step >= step and delay is None:
            os.fsync = half_saved
        elif module.global_step >= step:
            threading.Timer(delay, die).start()
        return rollout(module, *given)

    if os.environ.get("RANK", "0") == "0":
        LanguageModelModule.rollout = armed
    command(*arguments)


KILLS = {"one": 20, "ddp": 6, "zero3": 4}
if "LIT_MOGRPO_LONG_TESTS" in os.environ:
    KILLS = dict.fromkeys([*KILLS, "zero3_lora_bf16"], 20)


@pytest.mark.parametrize(("name", "kills"), KILLS.items())
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(base, tmp_path, name, kills):
    size, *own = RANKS[name]
    arguments = [
        *base,
        *own,
        f"trainer.max_epochs={1 + kills // 7}",
        "checkpoint.every_n_steps=1",
        "resume=auto",
    ]
    finish(size, *arguments, f"output_dir={tmp_path}/whole")
    summary = json.loads((tmp_path / "whole/summary.json").read_text())
    step_seconds, draw = summary["train_seconds"] / summary["steps"], random.Random(0)
    arguments += [f"trainer.devices={size}", f"output_dir={tmp_path}/broken"]
    for attempt in range(kills):
        delay = None if attempt % 4 == 1 else draw.random() * step_seconds
        job = Job(size, killed_at, attempt // 2, delay, *arguments)
        job.processes[0].join(120)
        job.kill()
        # How far each attempt gets depends on the machine, so a late one may find the run finished.
        assert job.processes[0].exitcode == -signal.SIGKILL or (
            attempt > kills // 2 and not job.processes[0].exitcode
        )
    assert checkpoint(tmp_path / "broken")["global_step"] >= max(1, kills // 2 - 2)
    finish(size, *arguments)
    assert record(tmp_path / "broken") == record(tmp_path / "whole")


def signals_rank_1(completions, trainer_state):
    if (os.environ.get("RANK", "1"), trainer_state.global_step) == ("1", 1) and completions:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)  # As a launcher would echo it.
    return vowels(completions)


@pytest.mark.parametrize(("name", "interval"), [("one", 3), ("zero2", 2)])
def test_a_signal_to_one_rank_stops_all_mid_epoch_and_the_folder_alone_resumes(
    base, tmp_path, name, interval
):
    size, *own = RANKS[name]
    own.append(f"trainer.val_check_interval={interval}")
    finish(size, *base, *own, f"output_dir={tmp_path}/whole")
    job = start(size, *base, *own, "rewards.vowels=test_resume.signals_rank_1", f"output_dir={tmp_path}/cut")
    assert job.wait() == [143] * size
    assert checkpoint(tmp_path / "cut")["global_step"] == 2
    assert [row["step"] for row in metrics(tmp_path / "cut")] == [0, 1, 2]
    for _ in range(2):
        assert Job(size, command, f"resume={tmp_path}/cut").wait() == [0] * size
        assert record(tmp_path / "cut") == record(tmp_path / "whole")


@pytest.mark.parametrize(
    ("first", "second"),
    [((2, "zero3"), (1, "auto")), ((1, "auto"), (3, "zero3")), ((2, "zero1"), (3, "zero2"))],
    ids=str,
)
def test_a_run_resumes_under_another_strategy_and_world_size(base, tmp_path, first, second):
    base += ["optimizer.schedule=constant", "trainer.max_steps=4"]
    finish(1, *base, "data.batch_size=4", f"output_dir={tmp_path}/whole")
    base += [f"data.batch_size={4 // first[0]}", f"output_dir={tmp_path}/moved", "resume=auto"]
    finish(first[0], *base, f"strategy={first[1]}", "trainer.max_steps=3")
    finish(second[0], *base, f"strategy={second[1]}")
    assert completions(tmp_path / "moved") == completions(tmp_path / "whole")
    assert_close_overall(moments(tmp_path / "moved"), moments(tmp_path / "whole"), 1e-3)
    assert_close_overall(
        *(flat(checkpoint(tmp_path / name)["state_dict"]) for name in ("moved", "whole")), 1e-5
    )


def fails_once(completions, trainer_state):
    trap = Path(f"fail at {trainer_state.global_step} with {len(completions) <= 2}")
    if trap.exists():
        trap.unlink()
        raise KeyError
    return vowels(completions)


@pytest.mark.parametrize("validating", [False, True])
def test_a_run_whose_reward_failed_resumes_exactly(base, tmp_path, monkeypatch, validating):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["pytest"])
    base.append("rewards.vowels=test_resume.fails_once")
    command(*base, "output_dir=whole")
    Path(f"fail at 3 with {validating}").touch()
    with pytest.raises(SystemExit, match="raised KeyError"):
        command(*base, "output_dir=failed")
    command("resume=failed", f"data.path={shutil.copy('rows.json', 'moved.json')}")
    assert record("failed") == record("whole")


def on_a_full_disk(*arguments):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    command(*arguments)


@pytest.mark.parametrize("name", ["one", "zero3"])
def test_a_full_disk_during_a_save_leaves_the_last_checkpoint_usable(base, tmp_path, name):
    size, *own = RANKS[name]
    arguments = [*base, *own, "optimizer.schedule=constant", f"trainer.devices={size}", "resume=auto"]
    arguments.append("trainer.max_epochs=1")
    finish(size, *arguments, f"output_dir={tmp_path}/whole")
    arguments.append(f"output_dir={tmp_path}/full")
    finish(size, *arguments, "trainer.max_steps=3")
    job = Job(size, on_a_full_disk, *arguments, "checkpoint.every_n_steps=1")
    assert job.wait() == [1] * size
    assert ["Cannot write" in text and "too large" in text for text in job.messages] == [True] * size
    assert {path.name for path in (tmp_path / "full/checkpoints").iterdir()} == {"best.ckpt", "last.ckpt"}
    finish(size, *arguments)
    assert record(tmp_path / "full") == record(tmp_path / "whole")


@pytest.fixture
def short(base, tmp_path, monkeypatch):
    """The overrides of a finished run of two steps in `run`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["pytest"])
    command(*base, "trainer.max_steps=2", "output_dir=run")
    return base


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optimizer.lr=0.5", r"optimizer\.lr was 0\.001 and is 0\.5"),
        ("advantage=grpo", "advantage._target_ was .*MOGRPO.* and is .*GRPO"),
        ("+rewards.more=tiny.vowels", "rewards was .*brevity'] and is .*more"),
        ("spec.weights={vowels:2}", r"spec\.weights\.vowels was None and is 2"),
        ("lora.rank=4", r"lora\.rank was None and is 4"),
        ("+spec.more=1", r"spec\.more was None and is 1"),
        ("seed=1", "seed was 0 and is 1"),
        ("data.batch_size=3", r"data\.batch_size was 4 and is 3"),
        ("data.path=other.json", "prompts or references differ"),
    ],
)
def test_other_settings_are_refused_by_name_and_the_run_is_untouched(short, monkeypatch, change, message):
    Path("other.json").write_text(Path("rows.json").read_text().replace("say", "sing"))
    before = contents("run")
    monkeypatch.delattr("lit_mogrpo.lm.module.load_model")
    with pytest.raises(SystemExit, match=message):
        command(*short, "resume=run", change)
    assert contents("run") == before


def test_resuming_into_another_folder_or_from_a_copy_leaves_the_run_alone(short):
    shutil.copy("run/checkpoints/last.ckpt", "run/checkpoints/kept.ckpt")
    shutil.copy("run/checkpoints/last.ckpt", "alone.ckpt")
    before = contents("run")
    command("resume=run", "trainer.max_steps=4", "output_dir=fork")
    command("resume=alone.ckpt", "trainer.max_steps=4", "output_dir=bare")
    command("resume=run/checkpoints/kept.ckpt", "trainer.max_steps=4")
    (other,) = Path("runs").iterdir()
    assert record(other) == record("fork")
    assert record("bare")[3] == record("fork")[3]
    assert [row["step"] for row in metrics("fork") if "loss" in row] == [1, 2, 3, 4]
    with pytest.raises(SystemExit, match="not the run's last"):
        command("resume=run/checkpoints/kept.ckpt", "output_dir=run")
    assert contents("run") == before


def test_a_new_limit_replaces_the_old_and_stretches_the_schedule(short):
    command("resume=run", "trainer.max_epochs=1")
    assert [row["lr"] for row in metrics("run") if "lr" in row][2:] == pytest.approx(
        [5e-4, 1.464e-4], rel=1e-3
    )


def test_a_source_model_that_has_changed_is_refused(base, tmp_path):
    arguments = [
        *base,
        f"model.name={save_model(tmp_path / 'm')}",
        "resume=auto",
        f"output_dir={tmp_path}/run",
    ]
    finish(1, *arguments, "trainer.max_steps=1")
    shutil.copy(tmp_path / "run/model/model.safetensors", tmp_path / "m")
    job = start(1, *arguments)
    assert job.wait() == [1]
    assert "other weights than when the run began" in job.messages[0]


def test_auto_never_restarts_a_finished_run_that_has_no_checkpoint(short):
    shutil.rmtree("run/checkpoints")
    with pytest.raises(SystemExit, match="has a model, but no checkpoint"):
        command(*short, "resume=auto", "output_dir=run")
    with pytest.raises(SystemExit, match="set it"):
        command(*short, "resume=auto")


def waits(completions):
    Path(os.environ["MARKER"]).touch()
    time.sleep(120)


def test_a_run_that_is_still_going_cannot_be_resumed(base, tmp_path, monkeypatch):
    arguments = [*base, "rewards.vowels=test_resume.waits", "resume=auto", f"output_dir={tmp_path}/run"]
    monkeypatch.setattr("sys.argv", ["pytest"])
    job = Job(1, _with_marker, str(tmp_path / "marker"), *arguments)
    while job.running() and not (tmp_path / "marker").exists():
        time.sleep(0.05)
    try:
        with pytest.raises(SystemExit, match="still going"):
            command(*arguments)
    finally:
        job.kill()


def _with_marker(marker, *arguments):
    os.environ["MARKER"] = marker
    command(*arguments)


def test_a_run_folder_of_format_1_without_later_keys_resumes(tmp_path, monkeypatch):
    """tests/stored_run was written before checkpoints held a config, or configs a strategy."""
    shutil.copytree(Path(__file__).with_name("stored_run"), tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["pytest"])
    save_model("tiny", hidden_size=8, num_hidden_layers=1, intermediate_size=8)
    rows, lines, weights = metrics("run"), completions("run"), checkpoint("run")["state_dict"]
    command("resume=run", "trainer.max_steps=3")
    assert (metrics("run")[: len(rows)], completions("run")[: len(lines)]) == (rows, lines)
    assert [row["step"] for row in metrics("run")] == [0, 1, 2, 2, 3, 3]
    assert 0 < (flat(checkpoint("run")["state_dict"]) - flat(weights)).abs().max() < 1e-4
