"""The runs behind docs/results.md on floors, steering, balancing and the monitor, and their tables.

Finished runs in --folder are not repeated, so it can be interrupted, or shared out by seed.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import torch
from workloads import DATA

from lit_mogrpo.evaluation import hypervolume
from lit_mogrpo.evaluation.bootstrap import interval, mean_and_interval, resampled_means
from lit_mogrpo.rewards import ChrF, Flesch

NAMES = ("chrf", "flesch")
NEWS = ("experiment=news", f"data.path={DATA}")
FLOORS = "spec.floors={chrf:base,flesch:base}"
PROFILES, STEPS, CORNER = ("faithful", "plain", "simple"), 48, (0, 60)
# The weights of Flesch that gave the separate runs their best front on seed 10.
SEPARATE = {"faithful": 1, "plain": 1.8, "simple": 1.8}


class Scaled:
    def __init__(self, name):
        self.reward = ChrF("source") if name == "chrf" else Flesch()

    def __call__(self, prompts, completions, source):
        return [1000 * score for score in self.reward(prompts, completions, source=source)]


def call(command, name, *overrides):
    folder = FOLDER / name
    if not (folder / ("model" if command == "train" else "summary.json")).exists():
        # From here, so that the runs can import Scaled.
        arguments = [sys.executable, "-m", f"lit_mogrpo.{command}", *overrides, f"output_dir={folder}"]
        subprocess.run(arguments, check=True, cwd=Path(__file__).parent, stdout=sys.stderr)
    return folder


def train(name, seed, *overrides):
    quiet = ("checkpoint.every_n_steps=null", "+trainer.enable_progress_bar=false")
    return call("train", f"{name}_{seed}", *quiet, *overrides, f"seed={seed}")


def records(folder):
    return [json.loads(line) for line in (folder / "completions.jsonl").read_text().splitlines()]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def table(rows):
    """[prompts, samples, K]"""
    scores = torch.tensor([[row["rewards"][name] for name in NAMES] for row in rows], dtype=torch.float64)
    return scores.view(-1, 1 + max(row["sample"] for row in rows), len(NAMES))


def held_out(folder):
    """Before and after."""
    rows = [row for row in records(folder) if row["split"] == "val"]
    return [table([row for row in rows if row["step"] == step]) for step in (0, rows[-1]["step"])]


def change(before, after):
    cells = []
    for k, digits in enumerate((3, 1)):
        mean, (low, high) = mean_and_interval((after - before)[..., k])
        levels = f"{before[..., k].mean():.{digits}f} -> {after[..., k].mean():.{digits}f}"
        cells.append(f"{NAMES[k]} {levels}, {mean:+.{digits}f} ({low:+.{digits}f} to {high:+.{digits}f})")
    return " | ".join(cells)


def floors(seed):
    for name, overrides in (("plain", ()), ("floors", (FLOORS,))):
        print(seed, name, change(*held_out(train(name, seed, *NEWS, *overrides))))


def scale(seed):
    expected = records(train("floors", seed, *NEWS, FLOORS))
    for name in NAMES:
        # Removing a reward and adding it again would change their order.
        old = "column" if name == "chrf" else "check_language"
        rewards = [f"rewards.{name}._target_=trade_offs.Scaled", f"+rewards.{name}.name={name}"]
        found = records(train(f"scaled_{name}", seed, *NEWS, FLOORS, *rewards, f"~rewards.{name}.{old}"))
        same = sum(a["completion"] == b["completion"] for a, b in zip(found, expected, strict=True))
        print(seed, f"{name} x 1000: {same} of {len(expected)} completions are the same")


def balanced(seed):
    again = "+rewards.again={_target_:lit_mogrpo.rewards.Flesch}"
    results = {}
    for rule in ("mo_grpo", "balanced"):
        folder = train(f"twice_{rule}", seed, again, f"advantage={rule}", "trainer.max_steps=30")
        before, results[rule] = held_out(folder)
        with (folder / "metrics.csv").open() as file:
            rows = list(csv.DictReader(file))
        columns = ([row[f"reward/{name}/advantage_corr"] for row in rows] for name in NAMES)
        correlations = [torch.tensor([float(c) for c in cells if c]).mean() for cells in columns]
        print(seed, rule, change(before, results[rule]), "| correlations {:.2f} {:.2f}".format(*correlations))
    print(seed, "mo_grpo -> balanced", change(*results.values()))


def monitor(seed):
    for rule in ("grpo", "mo_grpo"):
        folder = train(f"quickstart_{rule}", seed, f"advantage={rule}")
        findings = [(f["step"], f["kind"], f["reward"]) for f in summary(folder)["findings"]]
        print(seed, rule, change(*held_out(folder)), findings)


def sweep(name, seed, *overrides):
    """[prompts, samples, specs, K]"""
    corner = "sweep.reference={{chrf:{},flesch:{}}}".format(*CORNER)
    common = ("experiment=steered", "rollout.val_group_size=4", corner, f"seed={seed}")
    rows = records(call("eval", f"{name}_{seed}_sweep", *common, *overrides))
    return table(rows).unflatten(1, (-1, 4)).transpose(1, 2)


def steering(seed):
    steered = ("experiment=steered", "+trainer.limit_val_batches=0")
    half = train(
        "half", seed, *steered, f"trainer.max_steps={STEPS // 2}", f"checkpoint.every_n_steps={STEPS}"
    )
    whole = train("whole", seed, *steered, f"trainer.max_steps={STEPS}", f"resume={half}")
    short = (*steered, "spec=fixed", f"trainer.max_steps={STEPS // len(PROFILES)}")
    separate = {
        name: train(
            f"only_{name}", seed, *short, f"spec.weights={name}", f"spec.profiles.{name}.flesch={weight}"
        )
        for name, weight in SEPARATE.items()
    }
    points = [sweep(n, seed, f"model.name={f}/model", f"sweep.specs=[{n}]") for n, f in separate.items()]
    fronts = {
        "separate": (torch.cat(points, 2), separate.values()),
        "untrained": (sweep("untrained", seed), []),
        "half": (sweep("half", seed, f"model.name={half}/model"), [half]),
        "whole": (sweep("whole", seed, f"model.name={whole}/model"), [whole]),
    }
    volumes = {
        name: torch.tensor([hypervolume(means.numpy(), CORNER) for means in resampled_means(values)])
        for name, (values, _) in fronts.items()
    }
    for name, (values, folders) in fronts.items():
        means = values.mean((0, 1))
        cost = {key: round(sum(summary(f)[key] for f in folders)) for key in ("steps", "completion_tokens")}
        print(seed, name, ", ".join("({:.2f}, {:.0f})".format(*point) for point in means.tolist()), cost)
        print(f"    hypervolume {hypervolume(means.numpy(), CORNER):.1f}", end="")
        for other in ("untrained", "separate"):
            print(
                "; minus {}: {:+.1f} to {:+.1f}".format(other, *interval(volumes[name] - volumes[other])),
                end="",
            )
        print()
        for s in range(len(PROFILES) - 1) if name in ("half", "whole") else ():
            print(f"    {PROFILES[s]} -> {PROFILES[s + 1]}:", change(values[:, :, s], values[:, :, s + 1]))


STUDIES = {study.__name__: study for study in (floors, scale, steering, balanced, monitor)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, default=Path("runs/trade_offs"))
    options = parser.parse_args()
    FOLDER = options.folder.absolute()
    for seed in options.seeds:
        STUDIES[options.study](seed)
