"""Ending a run on Ctrl-C or SIGTERM without losing it."""

import logging
import signal
import threading
from typing import Any

from lightning import Callback, LightningModule, Trainer

log = logging.getLogger(__name__)


class StopOnSignal(Callback):
    """Makes the first signal end training as `max_steps` would. A second one, or one outside `fit`, exits.

    Left to Lightning, neither signal saves anything, and SIGTERM exits with the status of a success.
    """

    exit_code: int | None = None
    """What the process should exit with, once a signal has come."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        def handle(number: int, _: Any) -> None:
            repeated, self.exit_code = self.exit_code is not None, 128 + number
            if repeated or trainer.state.fn != "fit":
                raise SystemExit(self.exit_code)
            trainer.should_stop = True
            log.warning("\nStopping after this step, and saving. Interrupt again to stop at once.")

        # The trainer puts the earlier handlers back when it is done.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, handle)

    on_validation_start = on_train_start
