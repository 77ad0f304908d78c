"""The LightningModule for bandits and control."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_mogrpo.control.environment import Environment
from lit_mogrpo.control.episodes import Episodes, play
from lit_mogrpo.control.policy import ControlPolicy
from lit_mogrpo.errors import checked_seed, require
from lit_mogrpo.module import MOGRPOModule
from lit_mogrpo.options import EpisodeOptions, LossOptions, OptimizerOptions, PolicyOptions
from lit_mogrpo.types import Batch, MicroBatch, Scores

MICRO_BATCH_STEPS = 65_536


@dataclass
class Decisions(MicroBatch):
    observations: Tensor
    """[N, D]"""
    weights: Tensor | None
    """[N, K]"""
    actions: Tensor
    """[N]"""


class ControlModule(MOGRPOModule[ControlPolicy, Episodes, Decisions]):
    """Trains a small network in `env`. A group is G episodes from one start, scored by their returns.

    Under a `SpecSampler` that gives groups different weights, the policy sees them, and so learns a front.
    Without `loss` and `optimizer` it takes the control task's defaults, not those of their classes.
    """

    logs_every_step = False

    def __init__(
        self,
        env: Environment,
        model: PolicyOptions | None = None,
        rollout: EpisodeOptions | None = None,
        loss: LossOptions | None = None,
        optimizer: OptimizerOptions | None = None,
        seed: int = 0,
    ) -> None:
        loss = loss or LossOptions(beta=0.0, normalizer="constant")
        super().__init__(env.reward_names, loss, optimizer or OptimizerOptions(lr=3e-3))
        self.env, self.seed = env, checked_seed(seed, "seed")
        self.model_options, self.rollout_options = model or PolicyOptions(), rollout or EpisodeOptions()

    @property
    def sees_weights(self) -> bool:
        return bool(self.policy.steered_by)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            self.sampler is None or self.sampler.steering.template is None,
            "spec.template is for prompts. A control policy sees the weights themselves.",
        )

    def load_policy(self) -> ControlPolicy:
        name, hidden = self.model_options.name, self.model_options.hidden
        steered = self.sampler is not None and self.sampler.varies_by_group
        policy = ControlPolicy.of(self.model_options, self.env, steered, self.seed)
        require(policy.hidden == list(hidden), f"model.name={name} needs model.hidden={policy.hidden}.")
        require(
            policy.steered_by or not steered,
            f"model.name={name} was trained on fixed weights, and has no input for this spec's.",
        )
        return policy

    def rollout(self, policy: ControlPolicy, batch: Batch, key: tuple[int, ...]) -> Episodes:
        options, training = self.rollout_options, self.trainer.training
        groups = len(next(iter(batch.values())))
        weights = batch["spec"].weights if "spec" in batch else torch.ones(groups, len(self.reward_names))
        return play(
            policy,
            self.env,
            [(self.seed, *key, group) for group in self.ranks.positions(groups)],
            options.group_size if training else options.val_group_size,
            weights if policy.steered_by else None,
            noisy=training,
            greedy=options.val_greedy and not training,
            device=self.device,
        )

    def score(self, batch: Batch, rollout: Episodes) -> Scores:
        return Scores(rollout.returns)

    def micro_batches(self, rollout: Episodes, mask: Tensor) -> list[Decisions]:
        if not mask.any():
            return []
        observations = torch.cat(rollout.observations).to(self.device)[mask[rollout.mask]]
        return [
            Decisions(
                steps,
                seen,
                None if rollout.weights is None else rollout.weights[steps // mask[0].numel()],
                rollout.actions.flatten()[steps],
            )
            for steps, seen in zip(
                mask.flatten().nonzero()[:, 0].split(MICRO_BATCH_STEPS),
                observations.split(MICRO_BATCH_STEPS),
                strict=True,
            )
        ]

    def log_probs(self, policy: ControlPolicy, micro_batch: Decisions) -> Tensor:
        logits = policy(micro_batch.observations, micro_batch.weights)
        return logits.log_softmax(-1).gather(-1, micro_batch.actions[:, None])[:, 0]
