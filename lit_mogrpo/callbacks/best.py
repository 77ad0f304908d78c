"""Keeping the state of a run that did best on all objectives together."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from lit_mogrpo.callbacks.checkpoint import save_checkpoint
from lit_mogrpo.callbacks.held_out import HeldOut, Step
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import saving
from lit_mogrpo.files import write_json

Z_FLOOR = 1.0
"""A floor is held to the mean, so half of all validations find it missed by a little."""
LOSS_WEIGHT = 4.0


class BestCheckpoint(HeldOut):
    """Saves at each validation in `fit` that ranks above all before it. It needs one from before any step.

    Validations that miss their floors by less come first. Among those, it is the one with the greatest
    weighted sum of gains, in standard deviations of the starting model's scores, where a loss counts
    `LOSS_WEIGHT` times unless a floor allows for it.

    Args:
        record: A JSON file for the best step and its scores. It is what a later one has to beat, and unlike
            a callback's state it stays true of the files when a run resumes from an earlier step.
        path: For the checkpoint, or None.
        export: Called with the module, on all ranks, to save anything else.
    """

    def __init__(
        self,
        record: str | Path,
        path: str | Path | None = None,
        export: Callable[[Any], None] | None = None,
    ) -> None:
        super().__init__()
        self.record, self.path, self.export = Path(record), None if path is None else Path(path), export

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        # Last, so that the other callbacks have finished with a validation when their state is saved.
        trainer.callbacks = [*(callback for callback in trainer.callbacks if callback is not self), self]

    @property
    def best(self) -> dict[str, Any] | None:
        return json.loads(self.record.read_bytes()) if self.record.exists() else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Another run's record would be ranked against another start.
        if trainer.global_step == 0 and trainer.is_global_zero:
            self.record.unlink(missing_ok=True)

    def trained(self, trainer: Trainer, step: Step) -> None:
        # A trainer that is told to stop validates first, so that the last step is a candidate too.
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        trainer.should_stop |= 0 <= trainer.max_steps <= trainer.global_step or (
            last_epoch and trainer.is_last_batch
        )

    def compared(self, trainer: Trainer, pl_module: LightningModule, now: Tensor, start: Tensor) -> None:
        if trainer.state.fn != "fit":
            return
        ranks, rank = Ranks(trainer), self._rank(now, start)
        best = ranks.gather(self.best if trainer.is_global_zero else None)[0]
        if best is not None and rank <= best["rank"]:
            return
        if self.path is not None:
            save_checkpoint(trainer, self.path)
        if self.export is not None:
            self.export(pl_module)
        means = [None if mean.isnan() else float(mean) for mean in now.nanmean(0)]
        record = {
            "step": trainer.global_step,
            "scores": dict(zip(self.names, means, strict=True)),
            "rank": rank,
        }
        ranks.together(lambda: self._write(record) if trainer.is_global_zero else None)

    def _rank(self, now: Tensor, start: Tensor) -> list[float]:
        assert self.start is not None
        scores = self.start.flatten(0, 1)
        spread = (scores - scores.nanmean(0)).square().nanmean(0).sqrt()
        # A reward that began as a constant has no spread of its own, and any change is large.
        spread = torch.where(spread > 0, spread, (now - start).square().nanmean(0).sqrt())
        missed = 0.0
        for name, margin in self.above_floors(now, start).items():
            cleared = (margin.mean + Z_FLOOR * margin.error.nan_to_num()) / spread[self.names.index(name)]
            missed += float(cleared.nan_to_num().clamp(max=0))
        gains = ((now - start).nanmean(0) / spread).nan_to_num()
        sacrificed = (gains < 0) & torch.tensor([name not in self.floors for name in self.names])
        # Equal where no step has been seen, as when a run is resumed at its end.
        weights = (self.asked / self.asked.sum()).nan_to_num(1 / len(gains))
        return [missed, float((weights * gains.where(~sacrificed, LOSS_WEIGHT * gains)).sum())]

    def _write(self, record: dict[str, Any]) -> None:
        with saving(self.record):
            write_json(self.record, record)
