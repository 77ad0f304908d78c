"""metrics.csv, and what a resumed run does with its logs."""

import csv
import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lit_mogrpo.errors import saving
from lit_mogrpo.files import whole_file
from lit_mogrpo.run_folder import COMPLETIONS, METRICS
from lit_mogrpo.run_records import completion_lines, metric_rows, moment_of

_FORMULA = re.compile(r"""(^|[,;|\t\r\n])(?=[\s"]*[=+\-@])""")
"""Where a spreadsheet, splitting at whichever separator its locale has, would begin a formula."""


class MetricsFile(Logger):
    """Adds a row at a time. Lightning's CSVLogger deletes a file that is there, and rewrites it in place."""

    name, version = "", ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {_FORMULA.sub(r"\1'", name): value for name, value in metrics.items()} | {
            "step": int(step or 0)
        }
        with saving(self.path), self.path.open("a+", newline="", encoding="utf-8") as file:
            file.seek(0)
            columns = next(csv.reader(file), [])
            if row.keys() <= set(columns):
                return csv.DictWriter(file, columns).writerow(row)
        _write_rows(self.path, [*metric_rows(self.path), row])


def rewind(folder: Path, step: int, keep_validation: bool = True) -> None:
    """Drop what the logs hold past `step`. Its own validation stays if that is wanted and was finished."""
    rows = list(metric_rows(folder / METRICS))
    moments = list(map(moment_of, rows))
    last = (step, keep_validation and (step, True) in moments)
    if rows:
        _write_rows(
            folder / METRICS, [row for row, moment in zip(rows, moments, strict=True) if moment <= last]
        )
    if (folder / COMPLETIONS).exists():
        kept = itertools.takewhile(lambda each: each[0] <= last, completion_lines(folder / COMPLETIONS))
        size = sum(len(line) for _, line in kept)
        os.truncate(folder / COMPLETIONS, size)


def starting_scores(folder: Path, names: Sequence[str]) -> torch.Tensor | None:
    """[prompts, G, K] of the validation before the first step, if the folder has it."""
    first = itertools.takewhile(lambda each: each[0] == (0, True), completion_lines(folder / COMPLETIONS))
    records = [json.loads(line) for _, line in first]
    if not records:
        return None
    scores = [[math.nan if (s := record["rewards"][n]) is None else s for n in names] for record in records]
    return torch.tensor(scores, dtype=torch.float64).view(-1, records[-1]["sample"] + 1, len(names))


def _write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    with saving(path), whole_file(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted({name for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
