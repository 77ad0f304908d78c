"""The config of `mogrpo-eval`: what it takes from the model's run, and which settings would do nothing."""

from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.cli.arguments import evaluates_a_run, is_under, overrides
from lit_mogrpo.cli.config import check_config
from lit_mogrpo.errors import notice, require
from lit_mogrpo.resume import with_keys_of
from lit_mogrpo.run_records import config_behind, is_control, shareable

_OWN_KEYS = ("hypotheses", "baseline", "judge", "language", "device", "dtype", "sweep")
_LANGUAGE_KEYS = (
    "hypotheses",
    "baseline",
    "language",
    "device",
    "dtype",
    "spec.template",
    "spec.wording",
    "spec.levels",
)
_STEERING_KEYS = ("template", "profiles", "wording", "levels")
_OF_SCORING = ("rollout.max_new_tokens", "rollout.temperature", "model.prompt_format", "rewards.")
_TRAINING_SECTIONS = (
    "advantage",
    "monitor",
    "trainer",
    "loss",
    "optimizer",
    "checkpoint",
    "lora",
    "strategy",
    "resume",
    "logger",
)
_TRAINING_KEYS = (
    "data.batch_size",
    "data.seed",
    "rollout.group_size",
    "model.gradient_checkpointing",
    "model.micro_batch_tokens",
)


def settle(cfg: DictConfig) -> tuple[DictConfig, dict[str, Any]]:
    """The config to evaluate with, checked, and its sections that have a class."""
    trained = _run_config(cfg)
    follows = trained is not None and is_control(trained) == is_control(cfg) and evaluates_a_run(overrides())
    if follows and (is_control(cfg) or HydraConfig.get().job.config_name == "eval"):
        cfg = _with_the_runs_task(cfg, trained)
    options = check_config(cfg, _OWN_KEYS)
    unknown = [f"sweep.{key!s}" for key in cfg.sweep if key not in ("specs", "reference")]
    require(not unknown, f"Unknown setting: {', '.join(unknown)}.")
    _refuse_idle_overrides(cfg)
    if trained is not None and not is_control(trained):
        _follow_the_run(cfg, trained)
        _note_other_scoring(cfg, trained)
    return cfg, options


def _refuse_idle_overrides(cfg: DictConfig) -> None:
    """An experiment brings its training settings along, but one on the command line is meant to act."""
    idle = dict.fromkeys(_TRAINING_SECTIONS + _TRAINING_KEYS, "it is a setting of training")
    if is_control(cfg):
        idle |= dict.fromkeys(_LANGUAGE_KEYS, "it is a setting of language models")
        idle["env.noise"] = idle["env.std"] = "noise is added in training only"
        idle["data.val_size"] = idle["data.val_batch_size"] = "it is a setting of training"
        if cfg.model.name is not None:
            idle["model.hidden"] = "a saved policy has its own"
            if not OmegaConf.select(cfg, "spec.profiles"):
                idle["spec"] = "sweep.specs says what a saved policy is asked for"
    elif cfg.hypotheses is not None or not OmegaConf.select(cfg, "spec.template"):
        idle["spec"] = "it takes a model and a spec.template"
    idle |= {
        f"spec.{k!s}": "it is a setting of training" for k in cfg.get("spec") or () if k not in _STEERING_KEYS
    }
    if cfg.baseline is None:
        idle["judge"] = "the judge needs a baseline to compare with"
    if cfg.hypotheses is not None:
        idle["sweep"] = idle["model.name"] = "hypotheses are scored instead of a model"
        if baseline_kind(cfg.baseline) != "model":
            idle |= dict.fromkeys(("model", "rollout", "dtype", "seed"), "no model is sampled")
    for key in overrides():
        for name, reason in idle.items():
            require(not is_under(key, name), f"{key} does not apply to this evaluation: {reason}.")


def _run_config(cfg: DictConfig) -> Any:
    """Of the run whose model is evaluated, if it is a run's."""
    stored = cfg.hypotheses is None and config_behind(OmegaConf.select(cfg, "model.name"))
    return OmegaConf.create(stored) if stored else None


def _with_the_runs_task(cfg: DictConfig, trained: DictConfig) -> DictConfig:
    """The run's own data and rewards, or environment, which a config's defaults would get wrong."""
    overridden = [key for key in overrides() if key != "task"]
    for key in ("output_dir", "logger"):
        trained.pop(key, None)
    trained.get("model", {}).pop("cuda_paths", None)
    OmegaConf.resolve(trained)
    # With one seed, language models differ by their weights alone.
    own = {key: cfg[key] for key in (*_OWN_KEYS, "output_dir", "resume", *["seed"] * (not is_control(cfg)))}
    adopted = with_keys_of(OmegaConf.create(dict[Any, Any](trained) | own), cfg, overridden)
    for name in [name for name, reward in (adopted.get("rewards") or {}).items() if reward is None]:
        del adopted.rewards[name]
    return adopted


def _note_other_scoring(cfg: DictConfig, config: DictConfig) -> None:
    """Say where scores will not mean what they meant in training, unless the command asks for that."""
    was, now = (shareable(cast(Any, OmegaConf.to_container(each))) for each in (config, cfg))
    for key in sorted((was.keys() & now.keys()) - set(overrides())):
        if was[key] != now[key] and key.startswith(_OF_SCORING):
            notice(f"The model was trained with {key}={was[key]}, and is evaluated with {now[key]}.")
    file = cfg.data.get("test_path") or cfg.data.get("val_path")
    if file and {"data.path", "data.val_path", "data.test_path"} & set(overrides()) == {"data.path"}:
        notice(f"The prompts are the run's, from {file}. To score others, set data.test_path.")


def _follow_the_run(cfg: DictConfig, config: DictConfig) -> None:
    """Split the same data as the run did, so that nothing it saw is tested on."""
    trained: Any = OmegaConf.select(config, "data")
    if any(trained.get(key) != cfg.data.get(key) for key in ("_target_", "pair")):
        return
    # A steered model tells its specs apart by the words that it was trained on.
    if "data.template" not in overrides() and OmegaConf.select(config, "spec.template"):
        cfg.data.template = trained.template
    # A file may have moved, but under another id a dataset has splits of its own.
    own_splits = ("split", "val_split") if trained.get("path") == cfg.data.get("path") else ()
    for key in ("val_size", "val_path", "years", "test_year", "subsets", *own_splits):
        if key in trained and trained[key] != cfg.data[key]:
            require(
                f"data.{key}" not in overrides(),
                f"The model was trained with data.{key}={trained[key]}. With another value it could be "
                "tested on what it was trained on.",
            )
            cfg.data[key] = trained[key]


def baseline_kind(baseline: Any) -> str | None:
    if baseline in (None, "reference"):
        return baseline
    path = Path(str(baseline)).expanduser()
    return "file" if path.is_file() or path.suffix.lower() in (".txt", ".json", ".jsonl") else "model"
