"""`mogrpo-train`: builds a run's objects from a Hydra config, and runs it."""

from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.command import build_rewards, check_config, instantiate, overridden_keys, run_command
from lit_mogrpo.resume import LIMITS, adopt, check_compatible, find_start

DEFAULT_STEPS = 20


def train(cfg: DictConfig) -> Path:
    """Run what `cfg` describes, and return the run folder."""
    start, overridden = find_start(cfg.get("resume"), cfg.output_dir), overridden_keys()
    if (
        start.checkpoint
        and cfg.resume != "auto"
        and "resume" in overridden
        and not {"experiment", "data"} & {*overridden}
    ):
        cfg = adopt(cfg, start, overridden)
    options = check_config(cfg)
    if all(OmegaConf.select(cfg, limit) is None for limit in LIMITS):
        cfg.trainer.max_steps = DEFAULT_STEPS
    check_compatible(cfg, start)

    # These take seconds to import, which a mistake in the config should not have to wait for.
    from lightning import seed_everything

    from lit_mogrpo.callbacks import RewardMonitor
    from lit_mogrpo.lm import LanguageModelModule
    from lit_mogrpo.run import run

    seed_everything(cfg.seed, verbose=False)
    data = instantiate("data", cfg.data)
    data.prepare_data()
    data.setup()
    callbacks = [instantiate(key, cfg[key]) for key in ("advantage", "spec") if cfg.get(key)]
    strategy, monitor = options.pop("strategy"), options.pop("monitor")
    callbacks += [RewardMonitor(monitor.stop)] if monitor.enabled else []
    module = LanguageModelModule(build_rewards(cfg), **options, seed=cfg.seed)
    trainer = cast(dict[str, Any], OmegaConf.to_container(cfg.trainer, resolve=True))
    run(
        module,
        data,
        callbacks,
        start,
        OmegaConf.to_yaml(cfg),
        trainer,
        strategy,
        cfg.checkpoint.every_n_steps,
        cfg.checkpoint.get("best", True),
    )
    return start.folder


def main() -> None:
    run_command("train", train)


if __name__ == "__main__":
    main()
