"""What --help prints."""

import textwrap
from importlib.resources import files

_TEXTS = {
    "train": """\
mogrpo-train [KEY=VALUE ...]: fine-tune a language model on several rewards at once.

Start with the quickstart, a small model that learns to simplify English in a few minutes on a CPU:
  mogrpo-train

Then train on your own prompts, rewards and model:
  mogrpo-train data=file data.path=prompts.csv 'rewards=[flesch,my_rewards.py:brevity]' \\
      model.name=HuggingFaceTB/SmolLM2-360M-Instruct trainer.max_steps=200

prompts.csv has a column named prompt, or the one in data.columns.prompt=NAME. my_rewards.py has:
  def brevity(prompts, completions, **columns):
      return [-len(text) for text in completions]

A run writes a folder under runs/, with report.html and the trained model/.

Common keys:
  output_dir=FOLDER  resume=FOLDER  seed=0        data.batch_size=4 (prompts a step)
  optimizer.lr=1e-5  loss.beta=0.04 lora.rank=16  rollout.group_size=8  rollout.max_new_tokens=96
  'spec.weights={{flesch:2}}' (counts for more)     'spec.floors={{flesch:base}}' (must not fall)
  trainer.devices=4 strategy=zero3

Groups, as in advantage=grpo:
{groups}

--cfg job prints every key and stops; --multirun seed=0,1,2 makes several runs; --config-dir DIR adds your
configs. mogrpo-eval scores a model, and mogrpo-report compares runs. docs/trl.md has TRL's options.""",
    "eval": """\
mogrpo-eval [KEY=VALUE ...]: score a model, or a file of outputs, on the test split.

A run's model, with that run's data, rewards and sampling:
  mogrpo-eval model.name=runs/mine/model

Or name them, as for mogrpo-train:
  mogrpo-eval data=file data.test_path=test.csv 'rewards=[chrf]' model.name=runs/mine/model
  mogrpo-eval data=file data.test_path=test.csv 'rewards=[chrf]' hypotheses=outputs.txt

Common keys:
  output_dir=FOLDER  data.test_size=256  rollout.val_group_size=4 (samples a prompt)
  baseline=MODEL (a judge's win rate against it, or against a file or "reference")
  'sweep.specs=[simple,{{chrf:2}}]' (the Pareto front of a steered model)

Groups, as in data=wmt:
{groups}

--cfg job prints every key and stops.""",
}
_SHARED = ("experiment", "model", "data", "rewards")
_GROUPS = {"train": (*_SHARED, "advantage", "spec", "strategy", "logger"), "eval": _SHARED}


def choices(group: str) -> list[str]:
    """Those that come with the package."""
    folder = files("lit_mogrpo_conf") / group
    return (
        sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())
        if group and folder.is_dir()
        else []
    )


def help_text(command: str) -> str:
    groups = (
        textwrap.fill(
            ", ".join(choices(group)), 105, initial_indent=f"  {group:<12}", subsequent_indent=" " * 14
        )
        for group in _GROUPS[command]
    )
    return _TEXTS[command].format(groups="\n".join(groups))
