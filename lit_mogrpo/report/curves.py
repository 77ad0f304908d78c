"""How training went: each reward's curve, spread and influence, and the other metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lit_mogrpo.report.charts import Chart, Mark, band, curve, thinned
from lit_mogrpo.report.runs import Run
from lit_mogrpo.report.tables import grouped
from lit_mogrpo.wording import number

MOST_BANDS, MOST_EXTRAS = 3, 12

_METRICS = {
    "kl": "KL to the starting model, in nats",
    "length": "Length of a sample",
    "truncation_rate": "Share that reached the length limit",
    "entropy": "Entropy, in nats",
}


@dataclass
class Influence:
    """A reward's statistics, as means over a run's steps."""

    run: Run
    reward: str
    correlation: float | None
    spread: float | None
    tie_rate: float | None
    weight: float | None


def influences(runs: Sequence[Run]) -> list[Influence]:
    columns = ("reward/{}/advantage_corr", "reward/{}/std", "reward/{}/tie_rate", "spec/{}/weight")
    return [
        Influence(run, name, *(_mean(run, column.format(name)) for column in columns))
        for run in runs
        for name in run.rewards
        if run.steps
    ]


def reward_charts(runs: Sequence[Run]) -> list[tuple[str, list[Chart]]]:
    """By reward. Runs on other data get other charts, as a reward's level there means something else."""
    tasks = grouped((run for run in runs if run.steps), lambda run: run.task[0]).items()
    return [
        (
            f"{name}. {title}" if len(tasks) > 1 else name,
            [
                Chart("Mean", [mark for run in own for mark in _level(run, name, len(own) <= MOST_BANDS)]),
                _chart("Spread within a group", own, f"reward/{name}/std", [0]),
                _chart("Influence", own, f"reward/{name}/advantage_corr", [-1, 1]),
            ],
        )
        for title, own in tasks
        for name in dict.fromkeys(name for run in own for name in run.rewards)
    ]


def unvarying(run: Run) -> list[str]:
    """Rewards that have been tied in every group, which the monitor reports only after some groups."""
    reported = {finding["reward"] for finding in run.summary.get("findings", ()) if finding["kind"] == "tied"}
    return [
        name for name in run.rewards if _mean(run, f"reward/{name}/tie_rate") == 1 and name not in reported
    ]


def other_charts(runs: Sequence[Run]) -> list[Chart]:
    logged = dict.fromkeys(column for run in runs for column in run.series)
    titles = {column: title for column, title in _METRICS.items() if column in logged}
    for column in logged:
        if column.startswith("floor/") and column.endswith("/multiplier"):
            titles[column] = f"Multiplier of the floor of {column[len('floor/') : -len('/multiplier')]}"
    extras = [column for column in logged if column.startswith("extra/")][:MOST_EXTRAS]
    return [
        *(_chart(title, runs, column, [0]) for column, title in titles.items()),
        *(_chart(column, runs, column) for column in extras),
    ]


def _mean(run: Run, column: str) -> float | None:
    return fmean(values.values()) if (values := run.series.get(column)) else None


def _chart(title: str, runs: Sequence[Run], column: str, spans: Sequence[float] = ()) -> Chart:
    marks = [mark for run in runs for mark in curve(run.series.get(column, {}), run.index, run.name)]
    return Chart(title, marks, spans=spans)


def _level(run: Run, name: str, with_band: bool) -> list[Mark]:
    mean, spread = (run.series.get(f"reward/{name}/{statistic}", {}) for statistic in ("mean", "std"))
    marks = [band(mean, spread, run.index)] if with_band else []
    marks += curve(mean, run.index, run.name)
    for step, value in thinned(run.series.get(f"val/reward/{name}/mean", {})):
        marks.append(Mark("dot", [(step, value)], run.index, f"{run.name}, held out: {number(value)}"))
    floor = run.settings.get(f"spec.floors.{name}")
    level = run.held_out(0).get(name) if floor == "base" else floor
    if isinstance(level, int | float):
        marks.append(Mark("rule", [(0, level), (run.steps, level)], run.index, f"floor: {number(level)}"))
    return marks
