"""Lightning's loggers, from the config group `logger`."""

import os
import secrets
from importlib.util import find_spec
from typing import Any

from omegaconf import DictConfig

from lit_mogrpo.cli.config import instantiate
from lit_mogrpo.errors import loading, require
from lit_mogrpo.resume import Start
from lit_mogrpo.run_records import leaves


def build_loggers(cfg: DictConfig, start: Start) -> list[Any]:
    """None has written anything yet. W&B's id is put into `cfg`, for a resumed run to find."""
    section = cfg.get("logger") or {}
    require(
        hasattr(section, "items")
        and all(isinstance(n, DictConfig) and "_target_" in n for n in section.values()),
        "Choose logger=tensorboard or logger=wandb, and set its keys as in logger.wandb.project=NAME.",
    )
    loggers = []
    for name, node in section.items():
        defaults = {}
        if name in _DEFAULTS:
            require(find_spec(name), f"logger={name} needs its library: pip install {name}")
            defaults = {k: v for k, v in _DEFAULTS[name](node, start).items() if node.get(k) is None}
        loggers.append(instantiate(f"the logger {name!r}", node, **defaults))
    return loggers


def _tensorboard(node: DictConfig, start: Start) -> dict[str, Any]:
    name = "tensorboard" if node.get("save_dir") is None else start.folder.name
    # What a killed run logged past its checkpoint is logged again.
    purge = start.step + bool(start.checkpoint) if start.in_place else None
    return {"save_dir": str(start.folder), "name": name, "version": "", "purge_step": purge}


def _wandb(node: DictConfig, start: Start) -> dict[str, Any]:
    stored = dict(leaves(start.config)).get("logger.wandb.id")
    if node.get("id") in (None, stored):
        node.id = stored if stored and start.in_place else secrets.token_hex(6)
    online = not node.get("offline") and node.get("mode", os.environ.get("WANDB_MODE", "online")) == "online"
    if online:
        import wandb
        from lightning.pytorch.utilities import rank_zero_only

        with loading("W&B (to log without an account, set logger.wandb.offline=true)"):
            rank_zero_only(wandb.login)()
    # W&B writes from a process of its own, which stays in the directory where it was first started.
    folder = start.folder.resolve()
    return {"save_dir": str(folder), "name": folder.name}


_DEFAULTS = {"tensorboard": _tensorboard, "wandb": _wandb}
