"""`mogrpo-train`: builds a run's objects from a Hydra config, and runs it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.cli.arguments import continues_a_run, overrides
from lit_mogrpo.cli.command import run_command
from lit_mogrpo.cli.config import build_rewards, check_config, instantiate, plain
from lit_mogrpo.cli.loggers import build_loggers
from lit_mogrpo.errors import notice, require
from lit_mogrpo.resume import LIMITS, adopt, check_compatible, find_start
from lit_mogrpo.run_folder import MODEL
from lit_mogrpo.run_records import is_control

if TYPE_CHECKING:
    from lit_mogrpo.run import Task

DEFAULT_STEPS, DEFAULT_CONTROL_STEPS = 20, 200


def train(cfg: DictConfig) -> Path:
    """Run what `cfg` describes, and return the run folder."""
    start = find_start(cfg.get("resume"), cfg.output_dir)
    if continues_a_run(overrides()):
        cfg = adopt(cfg, start, overrides())
    options = check_config(cfg)
    if all(OmegaConf.select(cfg, limit) is None for limit in LIMITS):
        cfg.trainer.max_steps = DEFAULT_CONTROL_STEPS if is_control(cfg) else DEFAULT_STEPS
    check_compatible(cfg, start)

    # These take seconds to import, which a mistake in the config should not have to wait for.
    from lightning import Callback, seed_everything

    from lit_mogrpo.callbacks import Advantage, RewardMonitor, SpecSampler
    from lit_mogrpo.run import run

    _note_idle_settings(options)
    seed_everything(cfg.seed, verbose=False)
    data = instantiate("data", cfg.data)
    data.prepare_data()
    data.setup("fit")
    callbacks = []
    for key, kind in (("advantage", Advantage), ("spec", SpecSampler)):
        if cfg.get(key):
            callbacks.append(instantiate(key, cfg[key]))
            require(isinstance(callbacks[-1], Callback), f"{key}._target_ must subclass {kind.__name__}.")
    strategy, monitor, checkpoint = map(options.pop, ("strategy", "monitor", "checkpoint"))
    callbacks += [RewardMonitor(monitor.stop)] if monitor.enabled else []
    loggers = build_loggers(cfg, start)
    task = (_control_task if is_control(cfg) else _language_task)(cfg, options, data, start.folder)
    run(task, callbacks, loggers, start, OmegaConf.to_yaml(cfg), plain(cfg.trainer), strategy, checkpoint)
    return start.folder


def _note_idle_settings(options: dict[str, Any]) -> None:
    """They are not refused, as one command line may serve a whole sweep, or mogrpo-eval too."""
    idle = {"data.test_size": "it is a setting of mogrpo-eval"}
    if options["loss"].passes == 1:
        idle["loss.clip_low"] = idle["loss.clip_high"] = "the ratio is always 1 with loss.passes=1"
    for key in sorted(idle.keys() & overrides()):
        notice(f"{key} has no effect on this run: {idle[key]}.")


def _language_task(cfg: DictConfig, options: dict[str, Any], data: Any, folder: Path) -> "Task":
    import transformers

    from lit_mogrpo.lm import LanguageModelModule, ModelExport
    from lit_mogrpo.run import Task

    transformers.logging.disable_progress_bar()
    module = LanguageModelModule(build_rewards(cfg), **options, seed=cfg.seed)
    export = ModelExport(folder / MODEL, folder / "merged" if module.lora_options.merge else None)
    return Task(module, data, export, ModelExport, "tokens")


def _control_task(cfg: DictConfig, options: dict[str, Any], data: Any, folder: Path) -> "Task":
    from lit_mogrpo.control import ControlModule, PolicyExport
    from lit_mogrpo.run import Task

    module = ControlModule(instantiate("env", cfg.env), **options, seed=cfg.seed)
    return Task(module, data, PolicyExport(folder / MODEL), PolicyExport, "episode_length")


def main() -> None:
    run_command("train", train)


if __name__ == "__main__":
    main()
