"""Rewards, and other parts, from the user's own files."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from ranks import completions

from lit_mogrpo import eval as evaluation
from lit_mogrpo import train
from lit_mogrpo.cli.arguments import for_hydra

CODE = """
from __future__ import annotations
import dataclasses
from neighbour import FACTOR

def size(completions, **columns):
    return [FACTOR * len(text) for text in completions]

async def budget(max_words):
    return list(map(float, max_words))

def times(completions, factor):
    return [factor] * len(completions)

@dataclasses.dataclass
class Constant:
    value: float = 1.0

    def __call__(self, completions):
        return [self.value] * len(completions)
"""


@pytest.fixture(autouse=True)
def files(command):
    Path("my code").mkdir()
    for name in ("my code/mine.py", "my code/random.py", "here.py"):
        Path(name).write_text(CODE)
    for name in ("neighbour.py", "my code/neighbour.py"):
        Path(name).write_text("FACTOR = 2")
    Path("質問 (1).csv").write_text("Question;Max (words)\na;3\nb;3\nc;3\n")
    yield
    for name in ("mine", "here", "neighbour"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("where", ["my code/mine.py:", "my code/random.py:", "here.", "here:"])
def test_functions_and_classes_need_no_packaging(command, where):
    command(
        *("data.path=質問 (1).csv", "data.columns.prompt=question", "output_dir=out", "trainer.max_steps=1"),
        f"rewards=[{where}size,flesch,{where}budget]",
        f"+rewards.one={where}Constant",
    )
    for record in completions("out"):
        rewards = record["rewards"]
        assert list(rewards) == ["flesch", "size", "budget", "one"]
        assert (rewards["size"], rewards["budget"], rewards["one"]) == (2 * len(record["completion"]), 3, 1)
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_target_in_a_file_takes_arguments_and_the_file_may_move(command, monkeypatch):
    command(
        "rewards=[]",
        *("+rewards.seven._target_=here.py:Constant", "+rewards.seven.value=7"),
        "+rewards.five={_target_:here.py:times,_partial_:true,factor:5}",
        *("output_dir=out", "trainer.max_steps=1"),
    )
    assert completions("out")[0]["rewards"] == {"seven": 7, "five": 5}
    shutil.move("here.py", "my code")
    Path("neighbour.py").unlink()
    sys.modules.pop("neighbour")
    moved = [
        f"rewards.{name}._target_=my code/here.py:{own}"
        for name, own in (("seven", "Constant"), ("five", "times"))
    ]
    monkeypatch.setattr(sys, "argv", ["mogrpo-train", "resume=out", "trainer.max_steps=2", *moved])
    train.main()
    assert json.loads(Path("out/summary.json").read_text())["steps"] == 2


def test_a_runs_model_is_evaluated_with_the_runs_data_rewards_and_sampling(command, monkeypatch, caplog):
    own = ["data.path=質問 (1).csv", "data.columns.prompt=question", "rewards=[here.py:size]"]
    command(*own, "output_dir=out", "trainer.max_steps=1", "seed=3", "logger=tensorboard")

    def evaluated(folder, *arguments):
        monkeypatch.setattr(
            sys, "argv", ["mogrpo-eval", "model.name=out/model", f"output_dir={folder}", *arguments]
        )
        evaluation.main()
        return completions(folder)

    assert evaluated("bare") == evaluated("named", *own, "data=file", "rollout.max_new_tokens=8")
    assert evaluated("other", "rewards=[flesch]", "rollout.max_new_tokens=1")[0]["rewards"].keys() == {
        "flesch"
    }
    assert evaluated("less", "+rewards.one=here.py:Constant", "~rewards.size")[0]["rewards"] == {"one": 1}
    assert "experiment=quickstart" not in for_hydra(
        ["-m", "model.name=out/model,./out/model"], evaluates=True
    )
    with pytest.raises(SystemExit, match="name the experiment or data"):
        evaluated("mixed", "-m", "model.name=out/model,gpt2")
    assert "was trained with" not in caplog.text
    evaluated("longer", *own, "data=file")
    assert "trained with rollout.max_new_tokens=8, and is evaluated with 96" in caplog.text


@pytest.mark.parametrize(
    ("rewards", "code", "message"),
    [
        ("here.py:sise", CODE, "here.py has no 'sise'. It defines: Constant, budget, size, times."),
        ("here.py", CODE, "name a function: here.py:NAME. It defines: Constant"),
        ("here.py:f", "x = 1\nimport not_installed", "here.py, line 2 raised ModuleNotFoundError"),
        ("here.py:f", "\ndef f(:", "SyntaxError: invalid syntax (here.py, line 2)"),
        ("here.py:f", "raise SystemExit(2)", "here.py, line 1 raised SystemExit"),
        ("here.py:f", "f = 3", "must be callable"),
        ("here.py:size,my code/mine.py:size", CODE, "names of their own"),
        ("here.py:size,my code/mine.py:Constant", CODE, "mine.py imports neighbour, which would be"),
        ("here.py:f", "def f(completion): ...", "Did you mean completions?"),
        ("here.py:budget", CODE, "set +data.columns.max_words=NAME"),
    ],
    ids=range(10),
)
def test_a_mistake_in_them_is_named_before_the_model_loads(command, monkeypatch, rewards, code, message):
    monkeypatch.delattr("lit_mogrpo.lm.module.load_model")
    Path("here.py").write_text(code)
    with pytest.raises(SystemExit) as exit_info:
        command(f"rewards=[{rewards}]", "output_dir=out")
    assert message in exit_info.value.code
    assert not Path("out").exists()
