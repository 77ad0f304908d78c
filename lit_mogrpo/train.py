"""`mogrpo-train`: builds a run's objects from a Hydra config, and runs it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.command import build_rewards, check_config, instantiate, overridden_keys, run_command
from lit_mogrpo.resume import LIMITS, adopt, check_compatible, find_start, is_control

if TYPE_CHECKING:
    from lit_mogrpo.run import Task

DEFAULT_STEPS, DEFAULT_CONTROL_STEPS = 20, 200


def train(cfg: DictConfig) -> Path:
    """Run what `cfg` describes, and return the run folder."""
    start, overridden = find_start(cfg.get("resume"), cfg.output_dir), overridden_keys()
    if (
        start.checkpoint
        and cfg.resume != "auto"
        and "resume" in overridden
        and not {"experiment", "task", "data"} & {*overridden}
    ):
        cfg = adopt(cfg, start, overridden)
    options = check_config(cfg)
    if all(OmegaConf.select(cfg, limit) is None for limit in LIMITS):
        cfg.trainer.max_steps = DEFAULT_CONTROL_STEPS if is_control(cfg) else DEFAULT_STEPS
    check_compatible(cfg, start)

    # These take seconds to import, which a mistake in the config should not have to wait for.
    from lightning import seed_everything

    from lit_mogrpo.callbacks import RewardMonitor
    from lit_mogrpo.run import run

    seed_everything(cfg.seed, verbose=False)
    data = instantiate("data", cfg.data)
    data.prepare_data()
    data.setup("fit")
    callbacks = [instantiate(key, cfg[key]) for key in ("advantage", "spec") if cfg.get(key)]
    strategy, monitor = options.pop("strategy"), options.pop("monitor")
    callbacks += [RewardMonitor(monitor.stop)] if monitor.enabled else []
    task = (_control_task if is_control(cfg) else _language_task)(cfg, options, data, start.folder)
    trainer = cast(dict[str, Any], OmegaConf.to_container(cfg.trainer, resolve=True))
    run(
        task,
        callbacks,
        start,
        OmegaConf.to_yaml(cfg),
        trainer,
        strategy,
        cfg.checkpoint.every_n_steps,
        cfg.checkpoint.get("best", True),
    )
    return start.folder


def _language_task(cfg: DictConfig, options: dict[str, Any], data: Any, folder: Path) -> "Task":
    import transformers

    from lit_mogrpo.lm import LanguageModelModule, ModelExport
    from lit_mogrpo.run import Task

    transformers.logging.disable_progress_bar()
    module = LanguageModelModule(build_rewards(cfg), **options, seed=cfg.seed)
    export = ModelExport(folder / "model", folder / "merged" if module.lora_options.merge else None)
    return Task(module, data, export, ModelExport, "tokens")


def _control_task(cfg: DictConfig, options: dict[str, Any], data: Any, folder: Path) -> "Task":
    from lit_mogrpo.control import ControlModule, PolicyExport
    from lit_mogrpo.run import Task

    module = ControlModule(instantiate("env", cfg.env), **options, seed=cfg.seed)
    return Task(module, data, PolicyExport(folder / "model"), PolicyExport, "episode_length")


def main() -> None:
    run_command("train", train)


if __name__ == "__main__":
    main()
