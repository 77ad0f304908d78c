"""What the commands share: checking a Hydra config, building objects from it, and reporting errors."""

import gc
import os
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException

from lit_mogrpo.errors import InputError, RewardError, require
from lit_mogrpo.options import (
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
from lit_mogrpo.resume import is_control
from lit_mogrpo.run_folder import CONFIG, POLICY

_SHARED_OPTIONS = {
    "loss": LossOptions,
    "optimizer": OptimizerOptions,
    "monitor": MonitorOptions,
    "strategy": StrategyOptions,
}
OPTIONS = _SHARED_OPTIONS | {
    "model": ModelOptions,
    "rollout": RolloutOptions,
    "scoring": ScoringOptions,
    "lora": LoRAOptions,
}
CONTROL_OPTIONS = _SHARED_OPTIONS | {"model": PolicyOptions, "rollout": EpisodeOptions}
_OTHER_KEYS = {"output_dir", "resume", "seed", "data", "advantage", "spec", "trainer", "checkpoint"}

T = TypeVar("T")


def check_config(cfg: DictConfig, own_keys: Collection[str] = ()) -> dict[str, Any]:
    """Refuse unknown and missing settings. Returns the sections that have a class, as that."""
    classes, scored_by = (CONTROL_OPTIONS, "env") if is_control(cfg) else (OPTIONS, "rewards")
    for key in (*classes, "checkpoint", "sweep", "env"):
        require(
            key not in cfg or isinstance(cfg[key], DictConfig) or (cfg[key] is None and key in classes),
            f"{key} is a section: set its keys, as {key}.KEY=VALUE.",
        )
    unknown = sorted(map(str, set(cfg) - {*classes, scored_by, *_OTHER_KEYS, *own_keys}))
    unknown += [f"checkpoint.{key!s}" for key in cfg.checkpoint if key not in ("every_n_steps", "best")]
    require(not unknown, f"Unknown setting: {', '.join(unknown)}.")
    require(type(cfg.checkpoint.get("best", True)) is bool, "checkpoint.best must be true or false.")
    _check_model_name(cfg)
    missing = sorted(OmegaConf.missing_keys(cfg))
    require(not missing, f"This run needs a value for {' and '.join(missing)}.")
    require(
        type(cfg.seed) is int and 0 <= cfg.seed < 2**32,
        f"seed must be a whole number from 0, not {cfg.seed}.",
    )
    return {key: _options(kind, key, cfg.get(key) or OmegaConf.create()) for key, kind in classes.items()}


def _check_model_name(cfg: DictConfig) -> None:
    if (name := OmegaConf.select(cfg, "model.name")) is not None:
        folder = Path(str(name)).expanduser()
        is_run = (folder / CONFIG).is_file() and (folder / "model").is_dir()
        require(not is_run, f"model.name={name} is a run folder: its model is {folder / 'model'}.")
        require(
            is_control(cfg) or not is_policy(name),
            f"model.name={name} is a control policy, and this experiment or data is for language models.",
        )


def overridden_keys() -> list[str]:
    """The keys and groups that the command line sets."""
    overrides = HydraConfig.get().overrides.task if HydraConfig.initialized() else ()
    return [_key(override) for override in overrides]


def _key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def is_under(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def _options(kind: type[T], key: str, node: DictConfig) -> T:
    try:
        values = OmegaConf.to_container(node, resolve=True)
        return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), values)))
    except OmegaConfBaseException as error:
        raise InputError(f"{key}.{error.key}: {str(error).splitlines()[0]}") from error


def instantiate(key: str, node: DictConfig) -> Any:
    try:
        return hydra.utils.instantiate(node, _convert_="all")
    except InstantiationException as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        raise InputError(
            cause if isinstance(cause, InputError) else f"Cannot build {key}: {cause}"
        ) from error


def build_rewards(cfg: DictConfig) -> dict[str, Any]:
    """Each from a config with a `_target_`, or from the import path of a function."""
    rewards = {}
    for name, node in (cfg.get("rewards") or {}).items():
        if isinstance(node, str):
            node = OmegaConf.create({"_target_": "pkgutil.resolve_name", "name": node})
        rewards[str(name)] = instantiate(f"the reward {name!r}", node)
    return rewards


def run_command(config_name: str, action: Callable[[DictConfig], object]) -> None:
    """Compose the config from the command line and act on it. Errors of ours get no stack trace."""

    def guarded(cfg: DictConfig) -> None:
        try:
            action(cfg)
        except (InputError, RewardError, ConfigAttributeError) as error:
            if os.environ.get("HYDRA_FULL_ERROR") == "1":
                raise
            sys.exit(f"\nerror: {error}")
        # A multirun's next job needs the memory of this one's models, which are in reference cycles.
        gc.collect()

    if any("api_key=" in argument for argument in sys.argv):
        sys.exit("\nerror: A key on the command line would be recorded. Put it in OPENAI_API_KEY.")

    # Reports quote completions, which the terminal's encoding may not cover.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The deepspeed launcher adds an argument that repeats LOCAL_RANK.
    arguments = [argument for argument in sys.argv[1:] if not argument.startswith("--local_rank=")]
    # Lightning starts further ranks with overrides appended, and argparse wants them side by side.
    sys.argv[1:] = sorted(with_default_experiment(arguments), key=lambda a: a not in ("-m", "--multirun"))
    hydra.main(version_base="1.3", config_path="pkg://lit_mogrpo_conf", config_name=config_name)(guarded)()


def with_default_experiment(arguments: list[str]) -> list[str]:
    """Add the quickstart to a command that names no experiment, task, data, config or run of its own.

    It is not a default in train.yaml, where its settings would leak into runs on other data. A command that
    names an environment or a control policy gets the control task instead.
    """
    values = {_key(argument): argument.partition("=")[2].strip("'\"") for argument in arguments}
    if {"experiment", "task", "data", "--config-name", "-cn"} & set(values):
        return arguments
    resumes, policy = (
        values.get("resume", "null") not in ("auto", "null"),
        is_policy(values.get("model.name")),
    )
    if resumes or policy:
        # Its keys are those of the run's config, which Hydra has not seen.
        arguments = [f"++{a}" if re.match(r"\w+\.[\w.]+=", a) else a for a in arguments]
    if resumes and "env" not in values:
        return arguments
    # argparse wants all overrides side by side.
    first = next((i for i, a in enumerate(arguments) if "=" in a and not a.startswith("-")), 0)
    default = (
        "task=control" if policy or any(is_under(key, "env") for key in values) else "experiment=quickstart"
    )
    return [*arguments[:first], default, *arguments[first:]]


def is_policy(model: Any) -> bool:
    """Whether `model.name` is that of a control policy."""
    return model is not None and Path(str(model), POLICY).expanduser().is_file()
