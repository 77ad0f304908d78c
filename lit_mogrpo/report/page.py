"""Putting the page together."""

import time
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lit_mogrpo.errors import require, saving
from lit_mogrpo.files import whole_file
from lit_mogrpo.report import charts
from lit_mogrpo.report.curves import influences, other_charts, reward_charts, unvarying
from lit_mogrpo.report.fronts import fronts
from lit_mogrpo.report.outputs import clipped, compared, latest
from lit_mogrpo.report.runs import Run, read_runs
from lit_mogrpo.report.tables import LOWER_IS_BETTER, comparisons
from lit_mogrpo.run_folder import REPORT
from lit_mogrpo.wording import number

_SIGNATURE = b'<meta name="generator" content="lit_mogrpo">'


def write_report(runs: Sequence[str | Path] | str | Path, path: str | Path | None = None) -> Path:
    """Write the report of `runs`, folders of runs and evaluations or folders of those, and return its path.

    By default that is `report.html` in the folder, if one is given, and else in the working directory.
    """
    folders = [runs] if isinstance(runs, str | Path) else runs
    found = read_runs(folders)
    target = Path(path or (folders[0] if len(folders) == 1 else ".")).expanduser()
    target = target / REPORT if target.is_dir() or not target.suffix else target
    with saving(target):
        if target.exists():
            with target.open("rb") as file:
                require(
                    _SIGNATURE in file.read(1000), f"{target} exists, and is not a report: choose another."
                )
        with whole_file(target) as partial:
            partial.write_text(_render(found), encoding="utf-8", errors="backslashreplace")
    return target


def _render(runs: list[Run]) -> str:
    templates = Environment(
        loader=PackageLoader("lit_mogrpo.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=lambda value, digits=3: number(value, digits), clipped=clipped)
    templates.globals.update(frame=charts, unvarying=unvarying, lower_is_better=LOWER_IS_BETTER)
    trained = [run for run in runs if not run.is_evaluation]
    return templates.get_template("page.html").render(
        runs=runs,
        trained=trained,
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        tables=comparisons(runs),
        influences=influences(trained),
        without_kl=any(run.steps and "kl" not in run.series for run in trained),
        reward_charts=reward_charts(trained),
        other_charts=other_charts(trained),
        fronts=fronts(runs),
        outputs=list(compared(runs).items()),
        latest=latest(trained),
    )
