"""What the report knows of a run or an evaluation, from whatever its folder holds so far."""

import itertools
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lit_mogrpo.errors import loading, require
from lit_mogrpo.files import read_stored
from lit_mogrpo.run_folder import (
    COMPLETIONS,
    CONFIG,
    METRICS,
    MODEL,
    SUMMARY,
    SUMMARY_FORMAT,
    TRAINED_WITH,
    is_claimed,
)
from lit_mogrpo.run_records import (
    Moment,
    completion_lines,
    config_behind,
    is_control,
    metric_rows,
    moment_of,
    read_config,
    shareable,
)

MAX_RUNS = 100
MAX_RECORDS = 20_000
"""Read from each validation or evaluation."""
UNTRAINED = "Base model"

_METHODS = {"MOGRPO": "MO-GRPO", "DrGRPO": "Dr. GRPO"}

Record = dict[str, Any]


@dataclass
class Run:
    """A training run, or an evaluation."""

    folder: Path
    name: str
    index: int
    """Its place in the report, which gives it its colour."""
    config: dict[str, Any]
    summary: dict[str, Any]
    series: dict[str, dict[int, float]] = field(default_factory=dict)
    """Each column of metrics.csv, by step."""
    moments: list[Moment] = field(default_factory=list)
    records: dict[str, list[Record]] = field(default_factory=dict)
    """Outputs: `before` and `after` training or else the `latest` step's, or an evaluation's `test`."""
    base_model: str = ""
    method: str = ""

    @property
    def is_evaluation(self) -> bool:
        return "scores" in self.summary or "hypotheses" in self.config

    @cached_property
    def trained_with(self) -> dict[str, Any]:
        """The config that the model was trained with; empty if that is not known."""
        if not self.is_evaluation:
            return self.config
        stored = read_config(self.folder / TRAINED_WITH)
        return stored or ({} if self.config.get("hypotheses") else config_behind(_model(self.config)))

    @property
    def origin(self) -> str:
        """The whole name of the model that it started from."""
        if self.config.get("hypotheses") or not self.config:
            return "-"
        return os.path.normpath(str(_model(self.trained_with or self.config) or "New policy"))

    @cached_property
    def task(self) -> tuple[str, str]:
        """A title, and a key that is equal for runs whose scores can be compared."""
        node = self.config.get("env" if is_control(self.config) else "data") or {}
        kind, is_test = _class_name(node).removesuffix("DataModule"), self.summary.get("split") == "test"
        own = kind in ("File", "Hub") and (
            node.get("test_path" if is_test else "val_path") or node.get("path")
        )
        title = _short(own) if own else node.get("id") or f"{kind} {node.get('pair', '')}".strip() or "Data"
        records = self.records.get("test") or self.records.get("before") or ()
        prompts = sorted({str(record["prompt"]) for record in records if "prompt" in record})
        title += f": {'test' if is_test else 'held out'}{', as evaluated' * self.is_evaluation}"
        title += f", {len(prompts):,} prompt{'s' * (len(prompts) > 1)}" * bool(prompts)
        return title, json.dumps([self.is_evaluation, prompts or node], sort_keys=True, default=str)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return shareable(self.trained_with)

    @cached_property
    def rewards(self) -> list[str]:
        logged = (
            key.partition("reward/")[2] for key in self.series if key.startswith(("reward/", "val/reward/"))
        )
        names = (key.removesuffix("/missing_rate") for key in logged if key.endswith("/missing_rate"))
        return list(dict.fromkeys([*(self.summary.get("before") or ()), *names]))

    @property
    def steps(self) -> int:
        return max([self.summary.get("steps", 0), *(step for step, _ in self.moments[-1:])])

    @property
    def validated_at(self) -> int:
        return next((step for step, is_validation in reversed(self.moments) if is_validation), 0)

    def held_out(self, step: int) -> dict[str, float | None]:
        """Each reward's mean in the validation at `step`, if there was one."""
        means = {name: self.series.get(f"val/reward/{name}/mean", {}).get(step) for name in self.rewards}
        return means if (step, True) in self.moments else {}

    @property
    def after(self) -> dict[str, float | None]:
        """The latest scores of the trained or evaluated model."""
        if self.is_evaluation:
            return self.summary.get("scores", {})
        return self.held_out(self.validated_at) if self.validated_at else {}

    @cached_property
    def status(self) -> str:
        if is_claimed(self.folder):
            return "running"
        if self.is_evaluation:
            return "finished" if self.after else "stopped or crashed"
        # A resumed run that was killed has the model of its earlier end.
        saved = (self.folder / MODEL).is_dir() and self.moments[-1:] == [(self.steps, True)]
        return "finished" if saved else "stopped or crashed"


def read_runs(paths: Sequence[str | Path]) -> list[Run]:
    """Each path is a run's folder, or a folder of those."""
    folders: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        require(path.is_dir(), f"{path} is not a folder.")
        found = [path] if _is_run(path) else [each for each in sorted(path.iterdir()) if _is_run(each)]
        require(found, f"{path} is not a run folder, and has none in it.")
        folders |= {folder.resolve(): folder for folder in found}
    require(0 < len(folders) <= MAX_RUNS, f"A report takes 1 to {MAX_RUNS} runs, not {len(folders)}.")
    counts = Counter(folder.name for folder in folders)
    common = os.path.commonpath(folders)
    names = [f.name if counts[f.name] == 1 else str(f.relative_to(common)) for f in folders]
    runs = [_read(*each) for each in zip(folders.values(), names, itertools.count(), strict=False)]
    origins = {run.origin for run in runs}
    for run in runs:
        is_clear = sum(_short(origin) == _short(run.origin) for origin in origins) == 1
        run.base_model, run.method = _short(run.origin) if is_clear else run.origin, _method(run, runs)
    return runs


def _method(run: Run, runs: list[Run]) -> str:
    if run.config.get("hypotheses"):
        return _short(run.config["hypotheses"])
    if run.is_evaluation and not run.trained_with:
        # Only beside a run that began from it is a model known to be a base model.
        is_base = any(other.trained_with and other.origin == run.origin for other in runs)
        return UNTRAINED if is_base else _short(run.origin)
    name = _class_name(run.trained_with.get("advantage")).removesuffix("Advantage")
    return _METHODS.get(name, name) or "Trained"


def _is_run(folder: Path) -> bool:
    return bool(read_config(folder / CONFIG)) or (
        (folder / METRICS).is_file() and (folder / SUMMARY).is_file()
    )


def _read(folder: Path, name: str, index: int) -> Run:
    summary = read_stored(folder / SUMMARY, SUMMARY_FORMAT) if (folder / SUMMARY).exists() else {}
    run = Run(folder, name, index, read_config(folder / CONFIG), summary, defaultdict(dict))
    with loading(str(folder / METRICS)):
        for row in metric_rows(folder / METRICS):
            run.moments.append(moment := moment_of(row))
            for column, cell in row.items():
                if cell and math.isfinite(value := float(cell)):
                    run.series[column][moment[0]] = value
    with loading(str(folder / COMPLETIONS)):
        if not run.is_evaluation:
            run.records = _training_records(run)
        elif (folder / COMPLETIONS).exists():
            with (folder / COMPLETIONS).open("rb") as file:
                run.records = {"test": _parsed(file)}
    return run


def _training_records(run: Run) -> dict[str, list[Record]]:
    wanted = {(run.validated_at, True): "after", (0, True): "before"}
    if run.moments and run.moments[-1] not in wanted:
        wanted[run.moments[-1]] = "latest"
    by_moment = itertools.groupby(completion_lines(run.folder / COMPLETIONS), lambda each: each[0])
    return {wanted[at]: _parsed(line for _, line in lines) for at, lines in by_moment if at in wanted}


def _parsed(lines: Iterable[bytes]) -> list[Record]:
    return [json.loads(line) for line in itertools.islice(lines, MAX_RECORDS)]


def _model(config: dict[str, Any]) -> Any:
    return (config.get("model") or {}).get("name")


def _class_name(node: Any) -> str:
    return str((node or {}).get("_target_", "")).replace(":", ".").rpartition(".")[2]


def _short(path: Any) -> str:
    """A name without its owner or folders. A run's `model` keeps the run's."""
    parts = Path(str(path)).parts or (".",)
    return "/".join(parts[-2:]) if parts[-1] in (MODEL, "best", "merged") else parts[-1]
