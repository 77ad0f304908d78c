"""Runs of the commands in worker processes, which import the package once, and what they recorded."""

import csv
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from lit_mogrpo import eval as evaluation
from lit_mogrpo import train
from lit_mogrpo.files import remove


def _call(entry, folder, overrides):
    sys.argv = ["command", *overrides, f"output_dir='{folder}'"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    record = Path(f"{folder}.json")
    if folder.exists() and json.loads(record.read_text()) != list(overrides):
        sys.exit(f"{folder} was run with other settings: choose another --folder.")
    record.write_text(json.dumps(overrides))
    with Path(f"{folder}.log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        entry()
    return folder


class Runner:
    """A run that is there already is resumed, so the work can be interrupted. Other settings are refused."""

    def __init__(self, folder, workers, overrides):
        self.folder, self.overrides = folder, overrides
        context = multiprocessing.get_context("spawn")
        self.pool = ProcessPoolExecutor(workers, context, initializer=torch.set_num_threads, initargs=(1,))

    def train(self, runs):
        """From overrides by name, the run folders by name."""
        quiet = ("resume=auto", "+trainer.enable_progress_bar=false", *self.overrides)
        return self._each(train.main, {name: (*overrides, *quiet) for name, overrides in runs.items()})

    def evaluate(self, runs):
        for name in runs:
            remove(self._folder(name))
        return self._each(evaluation.main, runs)

    def _folder(self, name):
        return self.folder / "_".join(map(str, name))

    def _each(self, entry, runs):
        futures = {name: self.pool.submit(_call, entry, self._folder(name), o) for name, o in runs.items()}
        for number, future in enumerate(futures.values(), 1):
            print(f"{number}/{len(futures)} {future.result()}", file=sys.stderr)
        return {name: future.result() for name, future in futures.items()}


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def final(folder):
    """[K], the held-out rewards after training."""
    return torch.tensor(list(summary(folder)["after"].values()), dtype=torch.float64)


def curve(folder):
    """The steps of a run's validations, and their rewards as [steps, K]."""
    columns = [f"val/reward/{name}/mean" for name in summary(folder)["after"]]
    with (folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row[columns[0]]]
    rewards = [[float(row[column]) for column in columns] for row in rows]
    return [int(row["step"]) for row in rows], torch.tensor(rewards, dtype=torch.float64)
