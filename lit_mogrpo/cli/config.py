"""Checking a Hydra config, and building objects from it."""

import copy
import inspect
import pkgutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_mogrpo.cli.user_code import code_file, import_path, offered
from lit_mogrpo.errors import InputError, checked_seed, loading, require
from lit_mogrpo.options import (
    CheckpointOptions,
    EpisodeOptions,
    LoRAOptions,
    LossOptions,
    ModelOptions,
    MonitorOptions,
    OptimizerOptions,
    PolicyOptions,
    RolloutOptions,
    ScoringOptions,
    StrategyOptions,
)
from lit_mogrpo.run_folder import CONFIG, MODEL
from lit_mogrpo.run_records import is_control, is_policy

_SHARED_OPTIONS = {
    "loss": LossOptions,
    "optimizer": OptimizerOptions,
    "monitor": MonitorOptions,
    "strategy": StrategyOptions,
    "checkpoint": CheckpointOptions,
}
OPTIONS = _SHARED_OPTIONS | {
    "model": ModelOptions,
    "rollout": RolloutOptions,
    "scoring": ScoringOptions,
    "lora": LoRAOptions,
}
CONTROL_OPTIONS = _SHARED_OPTIONS | {"model": PolicyOptions, "rollout": EpisodeOptions}
_OTHER_KEYS = {"output_dir", "resume", "seed", "data", "advantage", "spec", "trainer", "logger"}

T = TypeVar("T")


def check_config(cfg: DictConfig, own_keys: Collection[str] = ()) -> dict[str, Any]:
    """Refuse unknown and missing settings. Returns the sections that have a class, as that."""
    classes, scored_by = (CONTROL_OPTIONS, "env") if is_control(cfg) else (OPTIONS, "rewards")
    for key in (*classes, "sweep", "env", "trainer", "data", "rewards"):
        require(
            key not in cfg
            or isinstance(cfg[key], DictConfig)
            or (cfg[key] is None and key in (*classes, "rewards") and key != "checkpoint"),
            f"{key} is a section: set its keys, as {key}.KEY=VALUE.",
        )
    unknown = sorted(map(str, set(cfg) - {*classes, scored_by, *_OTHER_KEYS, *own_keys}))
    require(not unknown, f"Unknown setting: {', '.join(unknown)}.")
    _check_model_name(cfg)
    missing = sorted(OmegaConf.missing_keys(cfg))
    require(not missing, f"This run needs a value for {' and '.join(missing)}.")
    checked_seed(cfg.seed, "seed")
    for name, node in (cfg.get("rewards") or {}).items():
        require(
            isinstance(node, str) or (isinstance(node, DictConfig) and "_target_" in node),
            f"rewards.{name} must be FILE.py:FUNCTION, an import path, or a section with a _target_.",
        )
        code_file(node if isinstance(node, str) else str(node._target_), f"the reward {name!r}")
    return {key: _options(kind, key, cfg.get(key) or OmegaConf.create()) for key, kind in classes.items()}


def _check_model_name(cfg: DictConfig) -> None:
    if (name := OmegaConf.select(cfg, "model.name")) is not None:
        folder = Path(str(name)).expanduser()
        is_path = len(folder.parts) > 2 or str(name).startswith((".", "~", "/"))
        require(folder.exists() or not is_path, f"Cannot load model.name={name}: there is no such folder.")
        is_run = (folder / CONFIG).is_file() and (folder / MODEL).is_dir()
        require(not is_run, f"model.name={name} is a run folder: its model is {folder / MODEL}.")
        require(
            is_control(cfg) or not is_policy(name),
            f"model.name={name} is a control policy, and this experiment or data is for language models.",
        )


def _options(kind: type[T], key: str, node: DictConfig) -> T:
    try:
        values = OmegaConf.to_container(node, resolve=True)
        return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), values)))
    except OmegaConfBaseException as error:
        raise InputError(f"{key}.{error.key}: {str(error).splitlines()[0]}") from error


def plain(node: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(node, resolve=True))


def instantiate(key: str, node: DictConfig | None, **arguments: Any) -> Any:
    """What `node` describes. A `_target_` may be in a file of the user's, as in `rewards.py:Mine`."""
    node = copy.deepcopy(node)
    _find_targets(key, node)
    try:
        return hydra.utils.instantiate(node, **arguments, _convert_="all")
    except InstantiationException as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        raise InputError(
            cause if isinstance(cause, InputError) else f"Cannot build {key}: {cause}"
        ) from error


def _find_targets(key: str, node: Any) -> None:
    if isinstance(node, DictConfig):
        for name, child in node.items_ex(resolve=False):
            _find_targets(key, child)
            if name == "_target_":
                node[name] = import_path(str(node[name]), key)


def build_rewards(cfg: DictConfig) -> dict[str, Any]:
    """Each from a config with a `_target_`, or from where a function is."""
    return {
        str(name): (_named_reward if isinstance(node, str) else instantiate)(f"the reward {name!r}", node)
        for name, node in (cfg.get("rewards") or {}).items()
    }


def _named_reward(key: str, target: Any) -> Any:
    with loading(key):
        found = pkgutil.resolve_name(import_path(target, key))
        require(not inspect.ismodule(found), f"For {key}, name a function: {target}:NAME.{offered(found)}")
        return found() if inspect.isclass(found) else found
