"""Sending a run's metrics to Lightning's loggers."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import yaml
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import loading
from lit_mogrpo.run_records import shareable


class Trackers(Callback):
    """Hands `loggers` to the trainer once there is something to log, and ends them when `held` closes.

    Given to the trainer at the start, they would write into a folder that the run has not claimed yet, and a
    run that is refused would stay on a tracker's site.
    """

    def __init__(self, loggers: Sequence[Logger], config: str, held: ExitStack) -> None:
        self.waiting, self.config, self.held = list(loggers), config, held

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if loggers := self.waiting:
            self.waiting = []
            Ranks(trainer).together(lambda: self._begin(loggers) if trainer.is_global_zero else None)
            trainer.loggers = [*trainer.loggers, *loggers]

    on_validation_epoch_end = on_train_start

    def _begin(self, loggers: list[Logger]) -> None:
        for logger in loggers:
            with loading(type(logger).__name__):
                getattr(logger, "experiment", None)  # Opens it.
                logger.log_hyperparams(shareable(yaml.safe_load(self.config)))
            if isinstance(logger, WandbLogger):
                # Lightning leaves the run open, and the next job of a multirun would log into it.
                self.held.push(lambda failure, *_, run=logger.experiment: run.finish(int(bool(failure))))
