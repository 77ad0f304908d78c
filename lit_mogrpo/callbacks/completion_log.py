"""Every sample of a run, as JSON Lines."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_mogrpo.errors import saving
from lit_mogrpo.types import Scores, StepResult


def score_fields(scores: Scores, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For each sample, its `rewards` and any `extra`, ready for JSON."""
    for row, rewards in enumerate(scores.rewards.flatten(0, 1).tolist()):
        values = (None if math.isnan(value) else value for value in rewards)
        fields: dict[str, Any] = {"rewards": dict(zip(names, values, strict=True))}
        if scores.extras:
            extra = {column: cells[row] for column, cells in scores.extras.items()}
            # Rewards may log anything, and JSON has no NaN.
            fields["extra"] = json.loads(json.dumps(extra, default=str), parse_constant=lambda _: None)
        yield fields


def sample_records(result: StepResult, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """One JSON-ready dict for each sample of a step."""
    places = itertools.product(*map(range, result.scores.rewards.shape[:2]))
    for (b, g), fields in zip(places, score_fields(result.scores, names), strict=True):
        record = {"group": b, "sample": g, **result.rollout.record(b, g), **fields}
        if result.advantages is not None:
            record["advantage"] = float(result.advantages[b, g])
        if result.spec is not None:
            record["weights"] = dict(zip(names, result.spec.weights[b].tolist(), strict=True))
        yield record


class CompletionLog(Callback):
    """Appends a `MOGRPOModule`'s samples to a file: those of validations, and of the steps that it logs."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        if pl_module.step_is_logged:
            self._append(pl_module, outputs["result"], {"split": "train", "step": trainer.global_step})

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        fields = {"split": "val", "step": trainer.global_step, "batch": batch_idx}
        self._append(pl_module, outputs["result"], fields)

    def _append(self, module: Any, result: StepResult, fields: dict[str, Any]) -> None:
        if not module.trainer.is_global_zero:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with saving(self.path), self.path.open("a", encoding="utf-8") as file:
            for record in sample_records(result, module.reward_names):
                file.write(json.dumps(fields | record, ensure_ascii=False) + "\n")
