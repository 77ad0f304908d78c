"""Specs, floors, balancing, the monitor and the best checkpoint, on two ranks and across a resume."""

import json

import pytest
import torch
from ranks import Job, completions, finish, metrics, tiny_run
from safetensors.torch import load_file
from simulated import Dial, turn
from test_strategies import exported
from tiny import assert_close_overall

from lit_mogrpo.callbacks import BalancedAdvantage, DirichletSpec, RewardMonitor

EVERYTHING = (
    *("spec=dirichlet", "spec.template='{vowels} {prompt}'", "spec.floors={vowels:base,brevity:-300}"),
    *("advantage=balanced", "+rewards.again=tiny.brevity", "+rewards.na=test_command.never_applies"),
    *("trainer.val_check_interval=2", "optimizer.lr=0.003"),
)


@pytest.fixture(scope="module")
def run(llama, tmp_path_factory):
    def run(size, *overrides, steps=7):
        folder = tmp_path_factory.mktemp("run")
        sizes = (f"data.batch_size={4 // size}", f"trainer.max_steps={steps}")
        finish(size, *tiny_run(llama, folder), *EVERYTHING, *sizes, *overrides, f"output_dir={folder}/out")
        return folder / "out"

    return run


@pytest.fixture(scope="module")
def one(run):
    return run(1)


def read(folder, name):
    return json.loads((folder / name).read_text())


def assert_same(actual, expected):
    assert completions(actual) == completions(expected)
    for ours, theirs in zip(metrics(actual), metrics(expected), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)
    assert read(actual, "summary.json")["findings"] == read(expected, "summary.json")["findings"]
    assert read(actual, "best.json") == read(expected, "best.json")
    assert_close_overall(exported(actual), exported(expected), 1e-4)


def test_the_run_uses_all_of_it(one):
    assert all(any(row.get(f"floor/{n}/multiplier") for row in metrics(one)) for n in ("vowels", "brevity"))
    assert ("tied", "na") in [(f["kind"], f["reward"]) for f in read(one, "summary.json")["findings"]]
    checkpoint = torch.load(one / "checkpoints/best.ckpt")
    assert checkpoint["global_step"] == read(one, "best.json")["step"]
    for name, weight in load_file(one / "best/model.safetensors").items():
        assert torch.equal(weight, checkpoint["state_dict"][f"policy.model.{name}"])
    assert read(one, "best/steering.json") == read(one, "model/steering.json")


@pytest.mark.parametrize("strategy", ["ddp", "zero3"])
def test_two_ranks_make_the_same_run(run, one, strategy):
    assert_same(run(2, f"strategy={strategy}"), one)


def test_a_resumed_run_is_the_same_run(run, one):
    folder = run(1, steps=4)
    finish(2, f"resume={folder}", "trainer.max_steps=7")
    assert_same(folder, one)


def train_dial(path, size):
    def rewards(x, luck, offsets):
        return torch.stack([x + luck[..., 0], x + luck[..., 0] + 0.3 * luck[..., 2], -x + luck[..., 1]], -1)

    module, monitor = Dial(rewards, ("up", "again", "down"), lr=0.3), RewardMonitor()
    spec = DirichletSpec(floors={"up": 4, "down": "base"})
    options = {"devices": size, "strategy": "ddp" if size > 1 else "auto"}
    trainer = turn(module, BalancedAdvantage(), spec, monitor, steps=30, groups=4 // size, **options)
    if trainer.is_global_zero:
        path.write_text(json.dumps([module.mean.item(), monitor.findings]))


def test_a_module_of_ones_own_has_its_statistics_reduced_over_ranks(tmp_path):
    for size in (1, 2):
        assert Job(size, train_dial, tmp_path / str(size), size).wait() == [0] * size
    (mean, findings), two = read(tmp_path, "1"), read(tmp_path, "2")
    assert findings
    assert two == [pytest.approx(mean), findings]


def test_a_run_can_begin_to_keep_its_best_when_it_is_resumed(run, one):
    folder = run(1, "trainer.val_check_interval=null", "monitor.enabled=false", steps=1)
    finish(1, f"resume={folder}", "trainer.max_steps=7", "trainer.val_check_interval=2")
    ours, theirs = read(folder, "best.json"), read(one, "best.json")
    assert ours["scores"] == theirs["scores"]
