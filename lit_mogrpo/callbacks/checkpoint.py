"""Keeping the latest state of a run."""

import copy
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_mogrpo.checkpoint_io import WholeCheckpointIO
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import InputError, RewardError, require, saving

_IDLE = Callback.on_train_batch_start


class LastCheckpoint(Checkpoint):
    """Saves to one file every so many steps, when training ends, and when a reward fails.

    A step's checkpoint is written just before the next step, when its logs and validation are complete.
    """

    def __init__(self, path: str | Path, every_n_steps: int = 100) -> None:
        require(
            type(every_n_steps) is int and every_n_steps >= 1,
            f"checkpoint.every_n_steps must be a whole number from 1, or null, not {every_n_steps!r}.",
        )
        self.path, self.every_n_steps = Path(path), every_n_steps
        self._saved_at = 0
        self._before_step: dict[str, Any] = {}

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = WholeCheckpointIO()
        # First, so that no other callback has begun the next step.
        trainer.callbacks = [self, *(callback for callback in trainer.callbacks if callback is not self)]

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._saved_at = checkpoint["global_step"]

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # A step that fails will be made again, so what the callbacks did at its start must not count.
        checkpoint["callbacks"] |= self._before_step

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step % self.every_n_steps == 0:
            self._save(trainer)
        acting = (c for c in trainer.callbacks if type(c).on_train_batch_start is not _IDLE)
        self._before_step = {c.state_key: copy.deepcopy(s) for c in acting if (s := c.state_dict())}

    def on_train_batch_end(self, *_: Any) -> None:
        self._before_step = {}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        # Rewards run between updates. Any other error might have left the weights half updated.
        if isinstance(exception, RewardError):
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if trainer.global_step > self._saved_at:
            save_checkpoint(trainer, self.path)
            self._saved_at = trainer.global_step


def save_checkpoint(trainer: Trainer, path: Path) -> None:
    """Whole or not at all. A failure is raised on every rank."""
    own = trainer.strategy.checkpoint_io
    trainer.strategy.checkpoint_io = io = _ReportingIO()
    try:
        trainer.save_checkpoint(path, weights_only=False)
    finally:
        trainer.strategy.checkpoint_io = own
    Ranks(trainer).together(io.raise_error)


class _ReportingIO(WholeCheckpointIO):
    """A failure waits here, as the other ranks wait for this one at a barrier."""

    error: InputError | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with saving(path):
                super().save_checkpoint(checkpoint, path)
        except InputError as error:
            self.error = error

    def raise_error(self) -> None:
        if self.error:
            raise self.error
