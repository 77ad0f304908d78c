"""`mogrpo-eval`: builds an evaluation's objects from a Hydra config, and runs it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.command import (
    build_rewards,
    check_config,
    instantiate,
    is_under,
    overridden_keys,
    run_command,
)
from lit_mogrpo.errors import require
from lit_mogrpo.resume import is_control, with_keys_of
from lit_mogrpo.run_folder import claim, folder_for

if TYPE_CHECKING:
    from lit_mogrpo.evaluation import Evaluation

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
)
_TRAINING_KEYS = (
    "data.batch_size",
    "rollout.group_size",
    "model.gradient_checkpointing",
    "model.micro_batch_tokens",
)


def run_evaluation(cfg: DictConfig) -> Path:
    """Evaluate what `cfg` describes, and return the folder with the results."""
    trained = _run_config(cfg)
    named = {"experiment", "env"} & set(overridden_keys())
    if trained is not None and is_control(trained) and is_control(cfg) and not named:
        cfg = _with_the_runs_task(cfg, trained)
    options = check_config(cfg, _OWN_KEYS)
    unknown = [f"sweep.{key!s}" for key in cfg.sweep if key not in ("specs", "reference")]
    require(not unknown, f"Unknown setting: {', '.join(unknown)}.")
    _refuse_idle_overrides(cfg)
    if trained is not None and not is_control(trained):
        _follow_the_run(cfg, trained)
    folder = folder_for(cfg.output_dir)
    with claim(folder, OmegaConf.to_yaml(cfg)):
        result = (_evaluate_policy if is_control(cfg) else _evaluate_outputs)(cfg, options, folder)
    print(f"\n{result.report()}\n\nResults: {folder}")
    return folder


def _refuse_idle_overrides(cfg: DictConfig) -> None:
    """An experiment brings its training settings along, but one on the command line is meant to act."""
    idle = dict.fromkeys(_TRAINING_SECTIONS + _TRAINING_KEYS, "it is a setting of training")
    if is_control(cfg):
        idle |= dict.fromkeys(_LANGUAGE_KEYS, "it is a setting of language models")
        idle["env.noise"] = idle["env.std"] = "noise is added in training only"
        idle["data.val_size"] = idle["data.val_batch_size"] = "it is a setting of training"
        if cfg.model.name is not None:
            idle["model.hidden"] = "a saved policy has its own"
    elif cfg.hypotheses is not None or not OmegaConf.select(cfg, "spec.template"):
        idle["spec"] = "it takes a model and a spec.template"
    idle |= {
        f"spec.{k!s}": "it is a setting of training" for k in cfg.get("spec") or () if k not in _STEERING_KEYS
    }
    if cfg.baseline is None:
        idle["judge"] = "the judge needs a baseline to compare with"
    if cfg.hypotheses is not None:
        idle["sweep"] = idle["model.name"] = "hypotheses are scored instead of a model"
        if _baseline_kind(cfg.baseline) != "model":
            idle |= dict.fromkeys(("model", "rollout", "dtype", "seed"), "no model is sampled")
    for key in overridden_keys():
        for name, reason in idle.items():
            require(not is_under(key, name), f"{key} does not apply to this evaluation: {reason}.")


def _run_config(cfg: DictConfig) -> Any:
    """Of the run whose model is evaluated, if it is a run's."""
    if cfg.hypotheses is not None or OmegaConf.select(cfg, "model.name") is None:
        return None
    file = Path(str(cfg.model.name)).expanduser().resolve().parent / "config.yaml"
    return OmegaConf.load(file) if file.is_file() and file.with_name("metrics.csv").is_file() else None


def _with_the_runs_task(cfg: DictConfig, trained: DictConfig) -> DictConfig:
    """A control run's own environment, whose arms or noise a config's defaults would get wrong."""
    overridden = [key for key in overridden_keys() if key != "task"]
    OmegaConf.resolve(trained)
    own = {key: cfg[key] for key in (*_OWN_KEYS, "output_dir", "resume")}
    return with_keys_of(OmegaConf.create(dict[Any, Any](trained) | own), cfg, overridden)


def _follow_the_run(cfg: DictConfig, config: DictConfig) -> None:
    """Split the same data as the run did, so that nothing it saw is tested on."""
    trained: Any = OmegaConf.select(config, "data")
    if any(trained.get(key) != cfg.data.get(key) for key in ("_target_", "pair")):
        return
    # A steered model tells its specs apart by the words that it was trained on.
    if "data.template" not in overridden_keys() and OmegaConf.select(config, "spec.template"):
        cfg.data.template = trained.template
    for key in ("val_size", "val_path", "years", "test_year", "subsets"):
        if key in trained and trained[key] != cfg.data[key]:
            require(
                f"data.{key}" not in overridden_keys(),
                f"The model was trained with data.{key}={trained[key]}. With another value it could be "
                "tested on what it was trained on.",
            )
            cfg.data[key] = trained[key]


def _baseline_kind(baseline: Any) -> str | None:
    if baseline in (None, "reference"):
        return baseline
    path = Path(str(baseline)).expanduser()
    return "file" if path.is_file() or path.suffix.lower() in (".txt", ".json", ".jsonl") else "model"


def _steering(cfg: DictConfig, rewards: list[str]) -> Any:
    """The model's own template, or for a model without one the config's."""
    from lit_mogrpo.steering import Steering

    if own := Steering.of(cfg.model.name):
        for key in overridden_keys():
            require(
                not is_under(key, "spec"),
                f"{key} does not apply: {cfg.model.name} carries its own template. See sweep.specs.",
            )
        return own
    if not OmegaConf.select(cfg, "spec.template"):
        return None
    sampler = instantiate("spec", cfg.spec)
    sampler.bind(rewards)
    return sampler.steering


def _evaluate_policy(cfg: DictConfig, options: dict[str, Any], folder: Path) -> "Evaluation":
    from lit_mogrpo.control import ControlPolicy
    from lit_mogrpo.evaluation import evaluate_policy

    env, model, sampler = instantiate("env", cfg.env), options["model"], instantiate("spec", cfg.get("spec"))
    if model.name is None:
        policy = ControlPolicy.new(env, model.hidden, bool(sampler and sampler.varies_by_group), cfg.seed)
    else:
        policy = ControlPolicy.load(model.name, env)
        require(
            policy.trained_in == env.name or {"env.id", "env.seed"} & set(overridden_keys()),
            f"{model.name} was trained in another environment than {env.name}. Set {policy.trained_in}.",
        )
    if sampler:
        sampler.bind(env.reward_names)
    result = evaluate_policy(
        policy,
        env,
        instantiate("data", cfg.data).test_size,
        options["rollout"],
        seed=cfg.seed,
        profiles=sampler and sampler.steering.profiles,
        **cast(dict[str, Any], OmegaConf.to_container(cfg.sweep, resolve=True)),
    )
    result.write(folder)
    return result


def _evaluate_outputs(cfg: DictConfig, options: dict[str, Any], folder: Path) -> "Evaluation":
    # This takes seconds to import, which a mistake in the config should not have to wait for.
    from lit_mogrpo.evaluation import ColumnOutputs, FileOutputs, ModelOutputs, OutputSource, evaluate
    from lit_mogrpo.steering import Steering

    rewards, sweep = build_rewards(cfg), cast(dict[str, Any], OmegaConf.to_container(cfg.sweep, resolve=True))
    steering = None if cfg.hypotheses is not None else _steering(cfg, list(rewards))

    def sampled(name: str, steering: Steering | None, specs: Any) -> ModelOutputs:
        model = dataclasses.replace(options["model"], name=name)
        return ModelOutputs(model, options["rollout"], cfg.seed, cfg.device, cfg.dtype, steering, specs)

    def sampled_baseline(name: str) -> ModelOutputs:
        """Asked for the same trade-offs as the model, or else for equal weights."""
        asked = Steering.of(name) or steering
        return sampled(name, asked, asked and (list(source.specs.values()) or [{}]))

    source = (
        sampled(options["model"].name, steering, sweep["specs"])
        if cfg.hypotheses is None
        else FileOutputs(str(cfg.hypotheses))
    )
    judge = None if cfg.baseline is None else instantiate("judge", cfg.judge)
    kinds: dict[Any, Any] = {"reference": ColumnOutputs, "file": FileOutputs, "model": sampled_baseline}
    baseline: OutputSource | None = judge and kinds[_baseline_kind(cfg.baseline)](str(cfg.baseline))
    return evaluate(
        instantiate("data", cfg.data),
        source,
        rewards,
        baseline=baseline,
        judge=judge,
        language=instantiate("language", cfg.language),
        scoring=options["scoring"],
        device=cfg.device,
        folder=folder,
        reference=sweep["reference"],
    )


def main() -> None:
    run_command("eval", run_evaluation)


if __name__ == "__main__":
    main()
