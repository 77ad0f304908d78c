"""`mogrpo-train`: builds a run's objects from a Hydra config, and runs it."""

import os
import sys
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_mogrpo.errors import InputError, RewardError, require
from lit_mogrpo.options import LossOptions, ModelOptions, OptimizerOptions, RolloutOptions, ScoringOptions
from lit_mogrpo.run_folder import new_run_folder

DEFAULT_STEPS = 20

_OPTIONS = {
    "model": ModelOptions,
    "rollout": RolloutOptions,
    "scoring": ScoringOptions,
    "loss": LossOptions,
    "optimizer": OptimizerOptions,
}
_OTHER_KEYS = {"output_dir", "seed", "data", "rewards", "advantage", "spec", "trainer", "checkpoint"}

T = TypeVar("T")


def train(cfg: DictConfig) -> Path:
    """Run what `cfg` describes, and return the run folder."""
    unknown = sorted(map(str, set(cfg) - set(_OPTIONS) - _OTHER_KEYS))
    unknown += [f"checkpoint.{key!s}" for key in cfg.checkpoint if key != "every_n_steps"]
    require(not unknown, f"Unknown setting: {', '.join(unknown)}.")
    missing = sorted(OmegaConf.missing_keys(cfg))
    require(not missing, f"This run needs a value for {' and '.join(missing)}.")
    require(
        type(cfg.seed) is int and 0 <= cfg.seed < 2**32,
        f"seed must be a whole number from 0, not {cfg.seed}.",
    )
    options: dict[str, Any] = {key: _options(kind, key, cfg[key]) for key, kind in _OPTIONS.items()}
    if all(cfg.trainer.get(limit) is None for limit in ("max_steps", "max_epochs", "max_time")):
        cfg.trainer.max_steps = DEFAULT_STEPS
    with new_run_folder(cfg.output_dir, OmegaConf.to_yaml(cfg)) as folder:
        _build_and_run(cfg, options, folder)
    return folder


def _build_and_run(cfg: DictConfig, options: dict[str, Any], folder: Path) -> None:
    # These take seconds to import, which a mistake in the config should not have to wait for.
    from lightning import seed_everything

    from lit_mogrpo.lm import LanguageModelModule
    from lit_mogrpo.run import run

    seed_everything(cfg.seed, verbose=False)
    data = _instantiate("data", cfg.data)
    data.prepare_data()
    data.setup()
    callbacks = [_instantiate(key, cfg[key]) for key in ("advantage", "spec") if cfg.get(key)]
    rewards = {str(name): _reward(str(name), node) for name, node in (cfg.get("rewards") or {}).items()}
    module = LanguageModelModule(rewards, **options, seed=cfg.seed)
    trainer_options = cast(dict[str, Any], OmegaConf.to_container(cfg.trainer, resolve=True))
    run(module, data, callbacks, folder, trainer_options, cfg.checkpoint.every_n_steps)


def _options(kind: type[T], key: str, node: DictConfig) -> T:
    try:
        values = OmegaConf.to_container(node, resolve=True)
        return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), values)))
    except OmegaConfBaseException as error:
        raise InputError(f"{key}.{error.key}: {str(error).splitlines()[0]}") from error


def _instantiate(key: str, node: DictConfig) -> Any:
    try:
        return hydra.utils.instantiate(node, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        raise InputError(
            cause if isinstance(cause, InputError) else f"Cannot build {key}: {cause}"
        ) from error


def _reward(name: str, node: DictConfig | str) -> Any:
    """A reward from a config with a `_target_`, or from the import path of a function."""
    if isinstance(node, str):
        node = OmegaConf.create({"_target_": "pkgutil.resolve_name", "name": node})
    return _instantiate(f"the reward {name!r}", node)


@hydra.main(version_base="1.3", config_path="pkg://lit_mogrpo_conf", config_name="train")
def _command(cfg: DictConfig) -> None:
    try:
        train(cfg)
    except (InputError, RewardError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit(f"\nerror: {error}")


def with_default_experiment(arguments: list[str]) -> list[str]:
    """Add the quickstart to a command that names no experiment, data or config of its own.

    It is not a default in train.yaml, where its settings would leak into runs on other data.
    """
    keys = [argument.partition("=")[0].lstrip("+~") for argument in arguments]
    if {"experiment", "data", "--config-name", "-cn"} & set(keys):
        return arguments
    # argparse wants all overrides side by side.
    first = next((i for i, a in enumerate(arguments) if "=" in a and not a.startswith("-")), 0)
    return [*arguments[:first], "experiment=quickstart", *arguments[first:]]


def main() -> None:
    # The closing report quotes completions, which the terminal's encoding may not cover.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.argv[1:] = with_default_experiment(sys.argv[1:])
    _command()


if __name__ == "__main__":
    main()
