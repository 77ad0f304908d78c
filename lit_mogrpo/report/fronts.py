"""Pareto fronts: of a sweep over specs, of a steered run's held-out samples, and of several runs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_mogrpo.report.charts import Chart, Mark
from lit_mogrpo.report.runs import UNTRAINED, Run
from lit_mogrpo.report.tables import grouped, mean_scores
from lit_mogrpo.wording import number

MOST_PAIRS, MOST_LABELS, MOST_ROWS = 6, 8, 40
LEAST_PROMPTS = 4
"""For each spec of a language run. With fewer, a front would show which prompts are easy."""


@dataclass
class Outcome:
    name: str
    scores: dict[str, Any]
    run: Run | None
    dominated: bool = False
    intervals: dict[str, Any] = field(default_factory=dict)

    @property
    def colour(self) -> int | None:
        return None if self.run is None else self.run.index


@dataclass
class FrontView:
    title: str
    notes: list[str]
    rewards: list[str]
    charts: list[Chart]
    outcomes: list[Outcome]
    """To be listed; none if there are too many."""


def fronts(runs: Sequence[Run]) -> list[FrontView]:
    swept = grouped(
        (run for run in runs if run.summary.get("front")),
        lambda run: (run.task[1], tuple(run.summary["front"]["reference"])),
    )
    trained = [run for run in runs if not run.is_evaluation and run.after and len(run.rewards) > 1]
    views = [
        *(_of_sweeps(own, list(names)) for (_, names), own in swept.items()),
        *map(_of_specs, trained),
        *map(_of_runs, grouped(trained, lambda run: (run.task[1], tuple(sorted(run.rewards)))).values()),
    ]
    return [view for view in views if view and view.charts]


def _of_sweeps(runs: list[Run], rewards: list[str]) -> FrontView:
    sets, notes, true = [], [], []
    for run in runs:
        front = run.summary["front"]
        sets.append(
            [Outcome(p["name"], p["scores"], run, p["dominated"], p["intervals"]) for p in front["points"]]
        )
        corner = ", ".join(f"{name} {number(value)}" for name, value in front["reference"].items())
        notes.append(f"{run.name}: hypervolume {number(front['hypervolume'])} above {corner}.")
        if front.get("true_hypervolume"):
            notes[-1] += (
                f" That is {front['hypervolume'] / front['true_hypervolume']:.1%} of the true front's."
            )
            true = [dict(zip(rewards, point, strict=True)) for point in front["true_points"]]
    notes += ["Grey specks are the true front."] * bool(true)
    return _view(f"Sweep over specs. {runs[0].task[0]}", notes, rewards, sets, true)


def _of_specs(run: Run) -> FrontView | None:
    weighted = (record for record in run.records.get("after", ()) if record.get("weights"))
    by_spec = grouped(weighted, lambda record: _shares(record["weights"], run.rewards))
    counts = [sum(record["sample"] == 0 for record in records) for records in by_spec.values()]
    has_text = any("completion" in records[0] for records in by_spec.values())
    if len(by_spec) < 2 or (has_text and min(counts) < LEAST_PROMPTS):
        return None
    profiles = (run.config.get("spec") or {}).get("profiles") or {}
    named = {_shares(weights, run.rewards): name for name, weights in profiles.items()}
    outcomes = []
    for shares, records in sorted(by_spec.items()):
        means = mean_scores([record["rewards"] for record in records], run.rewards)
        outcomes.append(Outcome(named.get(shares, f"weights {shares}"), means, run))
    note = (
        "Each spec had its own share of the held-out prompts or starts. mogrpo-eval gives all the same ones."
    )
    return _view(
        f"Specs of {run.name}, at step {run.validated_at}",
        [note],
        run.rewards,
        [_ranked(outcomes, run.rewards)],
    )


def _shares(weights: dict[str, float], rewards: list[str]) -> str:
    row = [weights.get(name, 1) for name in rewards]
    return " : ".join(f"{weight / sum(row):.2f}" for weight in row)


def _of_runs(runs: list[Run]) -> FrontView | None:
    if len(runs) < 2:
        return None
    rewards = runs[0].rewards
    starts = {str(start): start for run in runs if (start := run.held_out(0))}
    outcomes = [Outcome(UNTRAINED, start, None) for start in starts.values()]
    outcomes += [Outcome(run.method, run.after, run) for run in runs]
    view = _view(f"The runs. {runs[0].task[0]}", [], rewards, [_ranked(outcomes, rewards)])
    view.outcomes = []  # The table of results has them.
    return view


def _ranked(outcomes: list[Outcome], rewards: list[str]) -> list[Outcome]:
    import moocore

    whole = [outcome for outcome in outcomes if all(outcome.scores.get(name) is not None for name in rewards)]
    points = [[outcome.scores[name] for name in rewards] for outcome in whole]
    for outcome, kept in zip(
        whole, whole and moocore.is_nondominated(points, maximise=True, keep_weakly=True), strict=True
    ):
        outcome.dominated = not kept
    return whole


def _view(
    title: str, notes: list[str], rewards: list[str], sets: list[list[Outcome]], true: Sequence[Any] = ()
) -> FrontView:
    outcomes = [outcome for own in sets for outcome in own]
    varying = [name for name in rewards if len({outcome.scores[name] for outcome in outcomes}) > 1]
    shown = varying if len(varying) > 1 else rewards
    pairs = list(itertools.combinations(shown, 2))
    if len(pairs) > MOST_PAIRS:
        pairs = list(itertools.pairwise(shown))
    charts = []
    for x, y in pairs if outcomes else ():
        marks = [Mark("speck", [(point[x], point[y]) for point in true])]
        for own in sets:
            marks += _marks(own, x, y, labelled=len(outcomes) <= MOST_LABELS, joined=len(shown) == 2)
        charts.append(Chart(y, marks, x_label=f"{x} \N{RIGHTWARDS ARROW}"))
    return FrontView(title, notes, rewards, charts, outcomes if len(outcomes) <= MOST_ROWS else [])


def _marks(outcomes: list[Outcome], x: str, y: str, labelled: bool, joined: bool) -> list[Mark]:
    # Specs that end at the same point are drawn once.
    placed = {
        (o.scores[x], o.scores[y], o.dominated): o for o in outcomes if None not in (o.scores[x], o.scores[y])
    }
    colours = {outcome.colour for outcome in outcomes}
    edge = sorted((a, b) for a, b, dominated in placed if joined and not dominated)
    marks = [Mark("rule", edge, colours.pop() if len(colours) == 1 else None)]
    for (a, b, dominated), outcome in placed.items():
        colour = outcome.colour
        if labelled and outcome.intervals.get(x) and outcome.intervals.get(y):
            marks.append(Mark("whisker", [(end, b) for end in outcome.intervals[x]], colour))
            marks.append(Mark("whisker", [(a, end) for end in outcome.intervals[y]], colour))
        tip = f"{outcome.run.name + ', ' if outcome.run else ''}{outcome.name}: {number(a)}, {number(b)}"
        marks.append(Mark("ring" if dominated else "dot", [(a, b)], colour, tip, outcome.name * labelled))
    return marks
