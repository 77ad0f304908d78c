"""The figures of an evaluation, for summary.json and for the terminal."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from lit_mogrpo.evaluation.bootstrap import mean_and_interval
from lit_mogrpo.evaluation.front import Front
from lit_mogrpo.files import whole_file, write_json
from lit_mogrpo.run_folder import COMPLETIONS, SUMMARY, SUMMARY_FORMAT
from lit_mogrpo.wording import number


@dataclass
class Evaluation:
    split: str
    """`test`, or `val` for data that has no test split."""
    prompts: int
    records: list[dict[str, Any]]
    """One for each output."""
    scores: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, list[float] | None] = field(default_factory=dict)
    missing: dict[str, int] = field(default_factory=dict)
    """For each mean, the outputs that are not in it."""
    judge: dict[str, Any] | None = None
    front: Front | None = None
    """Of a sweep, whose `scores` are the means over all its specs."""
    unit: str = "prompts"
    """What `prompts` counts."""

    def add_mean(self, name: str, values: Tensor) -> None:
        """Of `values[prompts, samples]`."""
        self.scores[name], self.intervals[name] = mean_and_interval(values)
        self.missing[name] = int(values.isnan().sum())

    def write_records(self, folder: Path) -> None:
        with whole_file(folder / COMPLETIONS) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in self.records)

    def write(self, folder: Path) -> None:
        self.write_records(folder)
        figures = {name: value for name, value in vars(self).items() if name not in ("records", "unit")}
        figures["front"] = self.front and asdict(self.front)
        write_json(folder / SUMMARY, {"format_version": SUMMARY_FORMAT, **figures})

    def report(self) -> str:
        title = f"{self.prompts} {'test' if self.split == 'test' else 'held-out'} {self.unit}"
        width = max(map(len, [title, *self.scores]))
        lines = [f"{title:<{width}} {'score':>10}  95% interval"]
        for name, score in self.scores.items():
            interval, missing = self.intervals.get(name), self.missing.get(name)
            notes = " to ".join(map(number, interval)) if interval else ""
            notes += f"  ({missing} of {len(self.records)} not scored)" if missing else ""
            lines.append(f"{name:<{width}} {number(score):>10}  {notes}".rstrip())
        if self.judge:
            lines.append(
                "\nVerdicts of {model}, two a pair: {wins} won, {losses} lost, {ties} tied, {unreadable} "
                "unreadable. Requests sent: {requests}.".format(**self.judge)
            )
        if self.front:
            lines.append(f"\n{self.front.report()}")
        return "\n".join(lines)
