"""Comparing runs as the paper's Table 4 does: a row for each base model, then for each of its runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, TypeVar

from lit_mogrpo.report.runs import UNTRAINED, Run
from lit_mogrpo.run_records import shareable

LOWER_IS_BETTER = ("wrong_language", "wrong_language_vs_reference", "truncation_rate")
MOST_DIFFERENCES = 8

_NOT_A_DIFFERENCE = ("output_dir", "resume", "model.name", "advantage._target_", "logger.", "checkpoint.")
_MEASURING = ("rollout.", "rewards.", "model.prompt_format", "data.columns.", "baseline")

K = TypeVar("K")
T = TypeVar("T")


@dataclass
class Row:
    method: str
    scores: dict[str, float | None]
    run: Run | None = None
    note: str = ""
    changes: dict[str, float] = field(default_factory=dict)
    """Since the run's own start."""
    best: set[str] = field(default_factory=set)


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: dict[str, list[Row]]
    """By base model."""


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def mean_scores(scores: Sequence[dict[str, Any]], names: Iterable[str]) -> dict[str, float | None]:
    """Each reward's mean where it applies."""
    known = {name: [s for each in scores if (s := each.get(name)) is not None] for name in names}
    return {name: fmean(own) if own else None for name, own in known.items()}


def comparisons(runs: Sequence[Run]) -> list[Table]:
    """One for each set of prompts, as scores on different ones do not compare."""
    tables = []
    for alike in grouped(runs, lambda run: run.task[1]).values():
        rows = {base: _rows(own) for base, own in grouped(alike, lambda run: run.base_model).items()}
        if columns := list(
            dict.fromkeys(name for own in rows.values() for row in own for name in row.scores)
        ):
            tables.append(Table(alike[0].task[0], columns, rows))
    return tables


def _starts(runs: list[Run]) -> Iterator[Row]:
    """Runs share a base model's row if they sampled and scored it alike, whatever their seeds."""
    measured = [run for run in runs if run.held_out(0)]
    for alike in grouped(measured, lambda run: str(_measuring(run))).values():
        starts = [run.held_out(0) for run in alike]
        notes = _unlike(_measuring(alike[0]), list(map(_measuring, measured)))[:MOST_DIFFERENCES]
        if any(len({start.get(name) for start in starts} - {None}) > 1 for name in starts[0]):
            notes.append(f"mean of {len(starts)} runs' starts")
        yield Row(UNTRAINED, mean_scores(starts, starts[0]), note=", ".join(notes))


def _rows(runs: list[Run]) -> list[Row]:
    rows = list(_starts(runs))
    for run in sorted(runs, key=lambda run: run.method != UNTRAINED):
        start, notes = run.held_out(0), _differences(run, runs)
        changes = {
            n: now - was
            for n, now in run.after.items()
            if now is not None and (was := start.get(n)) is not None
        }
        if not run.is_evaluation and run.status != "finished":
            notes.insert(0, f"at step {run.validated_at}" if run.after else "not validated yet")
        rows.append(Row(run.method, run.after, run, ", ".join(notes), changes))
    for name in {name for row in rows for name in row.scores}:
        scores = {score for row in rows if (score := row.scores.get(name)) is not None}
        for row in rows if len(scores) > 1 else ():
            if row.scores.get(name) == (min if name in LOWER_IS_BETTER else max)(scores):
                row.best.add(name)
    return rows


def _differences(run: Run, runs: list[Run]) -> list[str]:
    """Its settings, of training and of evaluation, that are not those of all the others."""
    found = _unlike(run.settings, [other.settings for other in runs if other.settings])
    if run.is_evaluation:
        found += [f"evaluated with {each}" for each in _unlike(_measuring(run), list(map(_measuring, runs)))]
    more = len(found) - MOST_DIFFERENCES
    return found[:MOST_DIFFERENCES] + [f"and {more} more"] * (more > 0)


def _measuring(run: Run) -> dict[str, Any]:
    """The settings that its scores depend on, besides the model."""
    settings = shareable(run.config).items()
    return {
        key: value for key, value in settings if key.startswith(_MEASURING) and key != "rollout.group_size"
    }


def _unlike(own: dict[str, Any], others: list[dict[str, Any]]) -> list[str]:
    return [
        f"{key}={value!s:.40}"
        for key, value in own.items()
        if value is not None
        and not key.startswith(_NOT_A_DIFFERENCE)
        and any(other.get(key) != value for other in others)
    ]
