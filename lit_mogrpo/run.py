"""A whole run: validation, training, and validation again, recorded in a folder."""

import logging
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning import Callback, LightningDataModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger

from lit_mogrpo.callbacks import (
    BestCheckpoint,
    CompletionLog,
    LastCheckpoint,
    RewardProgressBar,
    RunSummary,
    StopOnSignal,
)
from lit_mogrpo.callbacks.export import Export
from lit_mogrpo.callbacks.held_out import HeldOut
from lit_mogrpo.data.rows import RowsDataModule
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.distributed.launch import ending_together
from lit_mogrpo.errors import InputError, notice, require
from lit_mogrpo.module import MOGRPOModule
from lit_mogrpo.options import CheckpointOptions, StrategyOptions
from lit_mogrpo.report import write_report
from lit_mogrpo.resume import Start
from lit_mogrpo.run_folder import (
    BEST_CHECKPOINT,
    CHECKPOINT,
    COMPLETIONS,
    METRICS,
    REPORT,
    SUMMARY,
    claim,
    write_config,
)
from lit_mogrpo.run_logs import MetricsFile, rewind, starting_scores
from lit_mogrpo.trackers import Trackers
from lit_mogrpo.trainer import make_trainer


@dataclass
class Task:
    """What differs between training a language model and training a control policy."""

    module: MOGRPOModule[Any, Any, Any]
    data: LightningDataModule
    export: Export
    best_export: Callable[[Path], Export]
    length_unit: str


def run(
    task: Task,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    start: Start,
    config: str,
    trainer_options: dict[str, Any],
    strategy: StrategyOptions,
    checkpoint: CheckpointOptions,
) -> None:
    """Train with `callbacks` and those that write the run folder, then print what changed.

    Rank 0 writes everything, so the other ranks need not even agree with it on the folder's name.
    """
    _quieten_libraries()
    module, data, folder, checkpoint_every = task.module, task.data, start.folder, checkpoint.every_n_steps
    summary, stop = RunSummary(folder / SUMMARY), StopOnSignal()
    held = ExitStack()
    continuity = _Continuity(start, config, held)
    callbacks = [
        continuity,
        Trackers(loggers, config, held),
        *callbacks,
        CompletionLog(folder / COMPLETIONS),
        summary,
        stop,
        task.export,
    ]
    if trainer_options.get("enable_progress_bar", True):
        every = trainer_options.get("log_every_n_steps") or 1
        callbacks.append(RewardProgressBar(every, length_label=task.length_unit))
    if checkpoint_every is not None:
        callbacks.append(LastCheckpoint(folder / CHECKPOINT, checkpoint_every))
    best = BestCheckpoint(
        folder / "best.json",
        None if checkpoint_every is None else folder / BEST_CHECKPOINT,
        task.best_export(folder / "best").export,
    )
    if checkpoint.best and trainer_options.get("val_check_interval") is not None:
        callbacks.append(best)
    logger = MetricsFile(folder / METRICS)
    trainer = make_trainer(trainer_options, strategy, callbacks, logger, checkpoint_every is not None)
    module.check_trainer(trainer)
    if start.checkpoint and isinstance(data, RowsDataModule):
        _check_data(data, start, trainer)

    with ending_together(trainer), _reporting(continuity), held:
        if start.checkpoint is None:
            trainer.validate(module, datamodule=data, verbose=False)
        try:
            trainer.fit(module, datamodule=data, ckpt_path=start.checkpoint)
        except MisconfigurationException as error:
            raise InputError(f"The trainer's settings do not fit this run: {error}") from error
        if stop.exit_code is not None:
            where = "Run folder: " if checkpoint_every is None else "To go on: mogrpo-train resume="
            trainer.print(f"\nStopped after step {trainer.global_step}. {where}{folder}")
            raise SystemExit(stop.exit_code)
        if summary.validated_at != trainer.global_step:
            if trainer.is_global_zero and trainer.global_step == start.step:
                rewind(folder, start.step, keep_validation=False)
            trainer.validate(module, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        print(f"\n{summary.report()}\n")
        if record := best.best:
            print(f"Best on all objectives together: step {record['step']}, in {folder / 'best'}")
        print(f"Run folder: {folder}\nReport: {folder / REPORT}")


@contextmanager
def _reporting(continuity: "_Continuity") -> Iterator[None]:
    """However a run ends, write the report of what it has recorded."""
    try:
        yield
    finally:
        if continuity.writes and (continuity.start.folder / METRICS).exists():
            try:
                write_report([continuity.start.folder])
            except InputError as error:  # It must not hide why the run ended, as when the disk is full.
                notice(str(error))


def _check_data(data: RowsDataModule, start: Start, trainer: Trainer) -> None:
    """Before any weights load. A step keeps its number of prompts, whatever the number of ranks."""
    was = start.config["data"]["batch_size"]
    data.load_state_dict(start.state.get(type(data).__qualname__, {"prompts_per_step": was}))
    total, ranks = data.prompts_per_step, trainer.world_size
    require(
        data.batch_size == was or data.batch_size * ranks == total,
        f"Cannot resume with other settings: data.batch_size was {was} and is {data.batch_size}.",
    )
    if data.batch_size * ranks != total and trainer.is_global_zero:
        print(f"A step stays at this run's {total} prompts, now shared by {ranks} rank(s).")


class _Continuity(Callback):
    """Claims the folder until `held` closes, takes it to the run's first step, and stores the config."""

    def __init__(self, start: Start, config: str, held: ExitStack) -> None:
        self.start, self.config, self.held = start, config, held
        self._claimed = False
        self.writes = False
        """Whether this process has begun to record the run."""

    def setup(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        def claim_once() -> int:
            if trainer.is_global_zero and not self._claimed:
                self.held.enter_context(claim(self.start.folder, self.config, self.start.in_place))
                self._claimed = True
            return self.start.step

        # Not before the ranks have met, or a refusal would leave the others waiting.
        steps = Ranks(trainer).together(claim_once)
        require(
            len(set(steps)) == 1, f"The ranks would resume from the steps {steps}: they need a shared folder."
        )

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["config"] = self.config

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        # By now the models and the checkpoint have loaded, so a refusal has left the folder as it was.
        start, begun, self.writes = self.start, self.writes, trainer.is_global_zero
        if begun or not self.writes or start.source is None:
            return
        for name in (METRICS, COMPLETIONS) if not start.in_place else ():
            if (start.source / name).exists():
                shutil.copyfile(start.source / name, start.folder / name)
        write_config(start.folder, self.config)
        rewind(start.folder, start.step, keep_validation=start.checkpoint is not None)

    on_validation_start = on_fit_start

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # A callback that a resumed run has gained has not seen the first validation.
        for callback in trainer.callbacks:
            if isinstance(callback, HeldOut) and callback.start is None:
                read = trainer.is_global_zero
                found = starting_scores(self.start.folder, pl_module.reward_names) if read else None
                callback.start = Ranks(trainer).gather(found)[0]


def _quieten_libraries() -> None:
    for name in (
        "lightning.pytorch.utilities.rank_zero",
        "lightning.fabric.utilities",
        "lightning.pytorch.strategies",
    ):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "LeafSpec",
        "sync_dist=True",
        "torch.distributed.* is deprecated",
    ):
        warnings.filterwarnings("ignore", f".*{message}")
    # Our DataModules do resume.
    warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch")
