"""The Trainer of a run, from its settings."""

from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger

from lit_mogrpo.distributed.choice import choose_strategy
from lit_mogrpo.distributed.launch import cluster_environment
from lit_mogrpo.errors import InputError, require
from lit_mogrpo.options import StrategyOptions
from lit_mogrpo.pretrained import choose_dtype


def make_trainer(
    options: dict[str, Any],
    strategy: StrategyOptions,
    callbacks: list[Callback],
    logger: Logger,
    checkpoints: bool,
) -> Trainer:
    """`options` are Trainer's arguments, with None for a default and "auto" as a further precision."""
    options = {
        key: value
        for key, value in options.items()
        if value is not None and (key, value) != ("strategy", "auto")
    }
    for key, instead in (
        ("accumulate_grad_batches", "data.batch_size: a step is split into micro-batches by itself"),
        ("gradient_clip_val", "optimizer.max_grad_norm"),
        ("strategy", "strategy to ddp, zero1, zero2 or zero3"),
    ):
        require(key not in options, f"trainer.{key} does not apply here. Set {instead}.")
    for key in ("max_steps", "max_epochs", "val_check_interval", "log_every_n_steps"):
        value = options.get(key, 1)
        require(
            type(value) is int and value >= 1,
            f"trainer.{key} must be a whole number from 1, or null, not {value!r}.",
        )
    defaults: dict[str, Any] = {
        "log_every_n_steps": 1,
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "enable_autolog_hparams": False,
        "max_epochs": -1,
        # Lightning has no way to say that fit should not validate; an epoch that never comes does.
        "check_val_every_n_epoch": None if "val_check_interval" in options else 2**62,
    }
    try:
        # Only a Trainer can tell what "auto" and the like come to.
        hardware = Trainer(
            barebones=True, **{k: options[k] for k in ("accelerator", "devices") if k in options}
        )
        devices, nodes = hardware.num_devices, options.get("num_nodes", 1)
        device = torch.device(
            getattr(hardware.strategy, "parallel_devices", [None])[0] or hardware.strategy.root_device
        )
        if options.get("precision") == "auto":
            options["precision"] = (
                "bf16-mixed" if choose_dtype("auto", device) == torch.bfloat16 else "32-true"
            )
        return Trainer(
            **defaults | options,
            strategy=choose_strategy(strategy, devices * nodes, device),
            plugins=cluster_environment(devices, nodes),
            callbacks=callbacks,
            logger=logger,
            enable_checkpointing=checkpoints,
        )
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
        raise InputError(f"Cannot build the trainer: {error}") from error
