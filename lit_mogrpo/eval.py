"""`mogrpo-eval`: builds an evaluation's objects from a Hydra config, and runs it."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from lit_mogrpo.cli.arguments import is_under, overrides
from lit_mogrpo.cli.command import run_command
from lit_mogrpo.cli.config import build_rewards, instantiate, plain
from lit_mogrpo.cli.eval_config import baseline_kind, settle
from lit_mogrpo.errors import require
from lit_mogrpo.report import write_report
from lit_mogrpo.run_folder import TRAINED_WITH, claim, folder_for
from lit_mogrpo.run_records import config_behind, is_control

if TYPE_CHECKING:
    from lit_mogrpo.evaluation import Evaluation


def run_evaluation(cfg: DictConfig) -> Path:
    """Evaluate what `cfg` describes, and return the folder with the results."""
    cfg, options = settle(cfg)
    folder = folder_for(cfg.output_dir)
    with claim(folder, OmegaConf.to_yaml(cfg)):
        result = (_evaluate_policy if is_control(cfg) else _evaluate_outputs)(cfg, options, folder)
        if cfg.hypotheses is None and (trained := config_behind(cfg.model.name)):
            OmegaConf.save(OmegaConf.create(trained), folder / TRAINED_WITH)
    print(f"\n{result.report()}\n\nResults: {folder}")
    print(f"Report: {write_report(folder)}")
    return folder


def _steering(cfg: DictConfig, rewards: list[str]) -> Any:
    """The model's own template, or for a model without one the config's."""
    from lit_mogrpo.steering import Steering

    if own := Steering.of(cfg.model.name):
        for key in overrides():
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
    steered = bool(sampler and sampler.varies_by_group)
    policy = ControlPolicy.of(model, env, steered, cfg.seed)
    require(
        model.name is None or policy.trained_in == env.name or {"env.id", "env.seed"} & set(overrides()),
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
        **plain(cfg.sweep),
    )
    result.write(folder)
    return result


def _evaluate_outputs(cfg: DictConfig, options: dict[str, Any], folder: Path) -> "Evaluation":
    # This takes seconds to import, which a mistake in the config should not have to wait for.
    from lit_mogrpo.evaluation import ColumnOutputs, FileOutputs, ModelOutputs, OutputSource, evaluate
    from lit_mogrpo.steering import Steering

    rewards, sweep = build_rewards(cfg), plain(cfg.sweep)
    steering = None if cfg.hypotheses is not None else _steering(cfg, list(rewards))

    def sampled(name: str, steering: Steering | None, specs: Any) -> ModelOutputs:
        import transformers

        transformers.logging.disable_progress_bar()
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
    baseline: OutputSource | None = judge and kinds[baseline_kind(cfg.baseline)](str(cfg.baseline))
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
