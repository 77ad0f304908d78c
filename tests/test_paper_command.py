"""benchmarks/paper.py, at a small size."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks/paper.py"


def total(folder):
    return sum(json.loads((folder / "summary.json").read_text())["after"].values())


def test_it_reports_each_methods_best_rate_on_other_seeds(tmp_path):
    small = ["--seeds", "5", "--tuning-seeds", "1", "--rates", "0", "0.01", "--workers", "1"]
    steps = ["--set", "trainer.max_steps=4", "trainer.val_check_interval=2", "data.val_size=4"]
    studies = ["advantages", "bandit", "reacher_noisy"]
    done = subprocess.run(
        [sys.executable, SCRIPT, *studies, "--folder", tmp_path, *small, *steps],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in tmp_path.glob("*.png")} == {"figure_1", "figure_2", "figure_3"}

    runs, rows = tmp_path / "runs", (tmp_path / "reacher_noisy.md").read_text("utf-8").splitlines()
    best = max((0.0, 0.01), key=lambda rate: total(runs / f"reacher_noisy_mo_grpo_{rate}_100"))
    mean = sum(total(runs / f"reacher_noisy_mo_grpo_{best}_{seed}") for seed in range(5)) / 5
    (place,) = (i for i, row in enumerate(rows) if row.startswith(f"| MO-GRPO, lr {best:g} | "))
    assert float(rows[place].split()[5]) == pytest.approx(mean, abs=5e-4)
    assert rows[place + 1].startswith("| *in the paper* | 1.40 ± 0.25")
