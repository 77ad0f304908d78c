"""How training went: each reward's curve, spread and influence, and the other metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lit_mogrpo.report.charts import Chart, Mark, band, curve, thinned
from lit_mogrpo.report.runs import Run
from lit_mogrpo.wording import number

MOST_BANDS, MOST_EXTRAS = 3, 12

_METRICS = {
    "kl": "KL to the starting model, nats per token",
    "length": "Length of a sample, in tokens or steps",
    "truncation_rate": "Share that reached the length limit",
    "entropy": "Entropy, nats per token",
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


def reward_charts(runs: Sequence[Run]) -> dict[str, list[Chart]]:
    names = dict.fromkeys(name for run in runs for name in run.rewards)
    return {
        name: [
            Chart("Mean", [mark for run in runs for mark in _level(run, name, len(runs) <= MOST_BANDS)]),
            _chart("Spread within a group", runs, f"reward/{name}/std", [0]),
            _chart("Influence", runs, f"reward/{name}/advantage_corr", [-1, 1]),
        ]
        for name in names
    }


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
    marks = [band(mean, spread, run.index)] * with_band + curve(mean, run.index, run.name)
    for step, value in thinned(run.series.get(f"val/reward/{name}/mean", {})):
        marks.append(Mark("dot", [(step, value)], run.index, f"{run.name}, held out: {number(value)}"))
    floor = run.settings.get(f"spec.floors.{name}")
    level = run.held_out(0).get(name) if floor == "base" else floor
    if isinstance(level, int | float):
        marks.append(Mark("rule", [(0, level), (run.steps, level)], run.index, f"floor: {number(level)}"))
    return marks
