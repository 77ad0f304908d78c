"""Keeping the latest state of a run."""

from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_mogrpo.errors import RewardError, require


class LastCheckpoint(Checkpoint):
    """Saves to one file every so many steps, when training ends, and when a reward fails."""

    def __init__(self, path: str | Path, every_n_steps: int = 100) -> None:
        require(
            type(every_n_steps) is int and every_n_steps >= 1,
            f"checkpoint.every_n_steps must be a whole number from 1, or null, not {every_n_steps!r}.",
        )
        self.path, self.every_n_steps = Path(path), every_n_steps
        self._saved_at = 0

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step % self.every_n_steps == 0:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        # Rewards run between updates. Any other error might have left the weights half updated.
        if isinstance(exception, RewardError):
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if trainer.global_step > self._saved_at:
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = trainer.global_step
