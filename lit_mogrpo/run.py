"""A whole run: validation, training, and validation again, recorded in a folder."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from lightning import Callback, LightningDataModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import CSVLogger

from lit_mogrpo.callbacks import CompletionLog, LastCheckpoint, RewardProgressBar, RunSummary, StopOnSignal
from lit_mogrpo.errors import InputError, require
from lit_mogrpo.lm import LanguageModelModule, ModelExport


def run(
    module: LanguageModelModule,
    data: LightningDataModule,
    callbacks: Sequence[Callback],
    folder: Path,
    trainer_options: dict[str, Any],
    checkpoint_every: int | None,
) -> None:
    """Train with `callbacks` and those that write `folder`, then print what changed."""
    _quieten_libraries()
    summary, stop = RunSummary(folder / "summary.json"), StopOnSignal()
    callbacks = [
        *callbacks,
        CompletionLog(folder / "completions.jsonl"),
        summary,
        stop,
        ModelExport(folder / "model"),
    ]
    if trainer_options.get("enable_progress_bar", True):
        callbacks.append(RewardProgressBar())
    if checkpoint_every is not None:
        callbacks.append(LastCheckpoint(folder / "checkpoints" / "last.ckpt", checkpoint_every))
    trainer = _trainer(folder, callbacks, trainer_options, checkpoint_every is not None)
    module.check_trainer(trainer)

    trainer.validate(module, datamodule=data, verbose=False)
    try:
        trainer.fit(module, datamodule=data)
    except MisconfigurationException as error:
        raise InputError(f"The trainer's settings do not fit this run: {error}") from error
    if stop.exit_code is not None:
        print(f"\nStopped after step {trainer.global_step}. Run folder: {folder}")
        raise SystemExit(stop.exit_code)
    if summary.validated_at != trainer.global_step:
        trainer.validate(module, datamodule=data, verbose=False)
    print(f"\n{summary.report()}\n\nRun folder: {folder}")


def _trainer(folder: Path, callbacks: list[Callback], options: dict[str, Any], checkpoints: bool) -> Trainer:
    for key, instead in (
        ("accumulate_grad_batches", "data.batch_size: a step is split into micro-batches by itself"),
        ("gradient_clip_val", "optimizer.max_grad_norm"),
    ):
        require(key not in options, f"trainer.{key} does not apply here. Set {instead}.")
    for key in ("max_steps", "max_epochs", "val_check_interval"):
        value = options.get(key)
        require(
            value is None or (type(value) is int and value >= 1),
            f"trainer.{key} must be a whole number from 1, or null, not {value!r}.",
        )
    options = {
        "log_every_n_steps": 1,
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "enable_autolog_hparams": False,
        "max_epochs": -1,
        **{key: value for key, value in options.items() if value is not None},
    }
    # Lightning has no way to say that fit should not validate; an epoch that never comes does.
    options.setdefault("check_val_every_n_epoch", None if "val_check_interval" in options else 2**62)
    logger = CSVLogger(folder, name="", version="", flush_logs_every_n_steps=1)
    try:
        return Trainer(**options, callbacks=callbacks, logger=logger, enable_checkpointing=checkpoints)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"Cannot build the trainer: {error}") from error


def _quieten_libraries() -> None:
    transformers.logging.disable_progress_bar()
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    for message in ("does not have many workers", "LeafSpec", "logs directory .* is not empty"):
        warnings.filterwarnings("ignore", f".*{message}")
