"""The LightningModule that every task shares: policy, reference, and the one training step."""

import copy
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from lit_mogrpo.callbacks import Advantage
from lit_mogrpo.errors import require
from lit_mogrpo.functional import clipped_loss, k3_kl, step_weights
from lit_mogrpo.metrics import RewardStatistics
from lit_mogrpo.optimizer import build_optimizer
from lit_mogrpo.options import LossOptions, OptimizerOptions
from lit_mogrpo.types import Batch, MicroBatch, Rollout, Scores, StepResult

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1
MAX_GAP = {"32-true": 0.01, "bf16-mixed": 0.2}
"""The precisions that are supported, each with a mean log-prob error well above what its rounding causes."""

PolicyT = TypeVar("PolicyT", bound=nn.Module)
RolloutT = TypeVar("RolloutT", bound=Rollout)
MicroBatchT = TypeVar("MicroBatchT", bound=MicroBatch)


class MOGRPOModule(LightningModule, ABC, Generic[PolicyT, RolloutT, MicroBatchT]):
    """Trains a policy on several rewards. A task subclasses it and fills in the abstract methods.

    A step is one rollout and the `loss.passes` updates made from it. `Trainer.max_steps`, the
    learning-rate schedule and the logs all count steps. The trainer needs one `Advantage` callback.
    """

    policy: PolicyT
    reference: PolicyT | None

    def __init__(
        self,
        reward_names: Sequence[str],
        loss: LossOptions | None = None,
        optimizer: OptimizerOptions | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.reward_names = tuple(reward_names)
        self.loss_options = loss or LossOptions()
        self.optimizer_options = optimizer or OptimizerOptions()
        self.train_statistics = RewardStatistics(self.reward_names)
        self.val_statistics = RewardStatistics(self.reward_names)

    @abstractmethod
    def load_policy(self) -> PolicyT:
        """The starting policy. Unless beta is 0, a frozen copy of it becomes the reference."""

    @abstractmethod
    def rollout(self, batch: Batch, key: tuple[int, ...]) -> RolloutT:
        """Sample a group for each entry of the batch. `key` names this draw: seed its randomness with it."""

    @abstractmethod
    def score(self, batch: Batch, rollout: RolloutT) -> Scores:
        """The rewards of every sample, in the order of `reward_names`."""

    @abstractmethod
    def micro_batches(self, rollout: RolloutT, mask: Tensor) -> list[MicroBatchT]:
        """Split the steps in `mask[B, G, T]` over forward passes. A sequence is in it whole or not at all."""

    @abstractmethod
    def log_probs(self, policy: PolicyT, micro_batch: MicroBatchT) -> Tensor:
        """[N], the log-probability under `policy` of the action at each of `micro_batch.steps`."""

    def check_trainer(self, trainer: Trainer) -> None:
        """Refuse settings under which training would go wrong. Call it early to spare starting processes."""
        require(
            trainer.num_nodes == 1 and isinstance(trainer.strategy, SingleDeviceStrategy),
            "Training on several devices, or with a distributed strategy, is not supported yet: "
            "set trainer.devices=1 and trainer.num_nodes=1.",
        )
        require(
            trainer.precision in MAX_GAP,
            f"trainer.precision={trainer.precision} is not supported: use 32-true or bf16-mixed, "
            "which keep the weights in float32 so that small updates are not rounded away.",
        )
        schedule = self.optimizer_options.schedule
        require(
            schedule == "constant" or trainer.max_steps != -1 or trainer.max_epochs not in (None, -1),
            f"optimizer.schedule={schedule} needs to know the run's length: set trainer.max_steps.",
        )

    def setup(self, stage: str) -> None:
        self.check_trainer(self.trainer)
        if stage == "fit":
            self.advantage = Advantage.find(self.trainer)

    def configure_model(self) -> None:
        if not hasattr(self, "policy"):
            self.policy = self.load_policy().train()
            self.reference = (
                copy.deepcopy(self.policy).requires_grad_(False) if self.loss_options.beta else None
            )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer, schedule = build_optimizer(
            self.policy.parameters(), self.optimizer_options, self.trainer.estimated_stepping_batches
        )
        return [optimizer], [schedule]

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        with self._timed("sample"), torch.no_grad():
            rollout = self.rollout(batch, key=(0, self.global_step))
        with self._timed("score"), torch.no_grad():
            scores = self.score(batch, rollout)

        mask = rollout.mask
        if self.loss_options.mask_truncated:
            mask = mask & ~rollout.truncated[..., None]
            if not mask.any():
                log.warning("Every sample was truncated, so loss.mask_truncated leaves this step nothing.")
        # A sample that is not trained on must not move the baseline of its siblings.
        rewards = scores.rewards.masked_fill(~mask.any(-1, keepdim=True), torch.nan)
        advantages = self.advantage(rewards, batch.get("spec"))

        with self._timed("reference"), torch.no_grad():
            parts = self.micro_batches(rollout, mask)
            reference = torch.zeros_like(rollout.log_probs).flatten()
            if self.reference is not None:
                for part in parts:
                    reference[part.steps] = self.log_probs(self.reference, part)
        with self._timed("update"):
            self._update(rollout, mask, advantages, parts, reference)

        self.train_statistics.update(scores.rewards, advantages)
        self._log_rewards("", self.train_statistics)
        self._log_rollout("", rollout, scores)
        return {"result": StepResult(rollout, scores, advantages)}

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        # The key leaves out the step, so that two validations differ by the policy and not by luck.
        rollout = self.rollout(batch, key=(1, batch_idx))
        scores = self.score(batch, rollout)
        self.val_statistics.update(scores.rewards)
        self._log_rollout("val/", rollout, scores)
        return {"result": StepResult(rollout, scores)}

    def on_validation_epoch_end(self) -> None:
        self._log_rewards("val/", self.val_statistics)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = CHECKPOINT_FORMAT
        weights = checkpoint["state_dict"]
        checkpoint["state_dict"] = {k: v for k, v in weights.items() if not k.startswith("reference.")}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        version = checkpoint.get("format_version")
        require(
            version == CHECKPOINT_FORMAT,
            f"The checkpoint has format version {version}; this release reads version {CHECKPOINT_FORMAT}.",
        )
        if self.reference is not None:
            checkpoint["state_dict"].update(self.reference.state_dict(prefix="reference."))

    def _update(
        self, rollout: Rollout, mask: Tensor, advantages: Tensor, parts: list[MicroBatchT], reference: Tensor
    ) -> None:
        options = self.loss_options
        weights = step_weights(mask, options.normalizer).flatten()
        step_advantages = advantages.float()[..., None].expand_as(mask).flatten()
        # The first pass runs on the weights that sampled, so it yields the old log-probs for free.
        old = torch.zeros_like(reference)
        loss, clipped, grad_norm = (reference.new_zeros(()) for _ in range(3))
        for index in range(options.passes):
            for part in parts:
                steps = part.steps
                log_probs = self.log_probs(self.policy, part)
                if index == 0:
                    old[steps] = log_probs.detach()
                losses = clipped_loss(
                    log_probs, old[steps], step_advantages[steps], options.clip_low, options.clip_high
                )
                if self.reference is not None:
                    losses = losses + options.beta * k3_kl(log_probs, reference[steps])
                part_loss = (losses * weights[steps]).sum()
                self.manual_backward(part_loss)
                loss += part_loss.detach()
                ratio = (log_probs.detach() - old[steps]).exp()
                clipped += torch.where(
                    step_advantages[steps] >= 0, ratio > 1 + options.clip_high, ratio < 1 - options.clip_low
                ).sum()
            grad_norm += self._optimizer_step(ends_step=index == options.passes - 1)

        trained = mask.flatten()
        count = trained.sum().clamp(min=1)
        self.log("loss", loss / options.passes)
        self.log("grad_norm", grad_norm / options.passes)
        self.log("clip_rate", clipped / count / options.passes)
        gap = (old - rollout.log_probs.flatten())[trained].abs().sum() / count
        self.log("log_prob_gap", gap)
        if gap > MAX_GAP[self.trainer.precision]:
            log.warning("Sampler and trainer disagree by %.3g per log-prob: this update is off-policy.", gap)
        if self.reference is not None:
            self.log("kl", k3_kl(old, reference)[trained].sum() / count)

    def _optimizer_step(self, ends_step: bool) -> Tensor:
        """Clip the gradient and apply it; return its norm before clipping."""
        optimizer = cast(LightningOptimizer, self.optimizers())
        limit = self.optimizer_options.max_grad_norm or math.inf
        norm = nn.utils.clip_grad_norm_(self.policy.parameters(), limit)
        require(
            norm.isfinite(), f"The gradient of step {self.global_step + 1} is not finite: lower optimizer.lr."
        )
        if ends_step:
            self.log("lr", optimizer.optimizer.param_groups[0]["lr"])
            optimizer.step()
            cast(LRScheduler, self.lr_schedulers()).step()
        else:
            # Going around Lightning's wrapper keeps global_step a count of rollouts.
            self.trainer.strategy.optimizer_step(optimizer.optimizer, lambda: None)
        optimizer.optimizer.zero_grad()
        return norm

    def _log_rewards(self, prefix: str, statistics: RewardStatistics) -> None:
        values = statistics.compute()
        statistics.reset()
        self.log_dict({f"{prefix}reward/{key}": value for key, value in values.items() if not value.isnan()})
        # Loggers take their x axis from this key: steps completed, in training and validation alike.
        self.log("step", float(self.global_step))

    def _log_rollout(self, prefix: str, rollout: Rollout, scores: Scores) -> None:
        values: dict[str, Tensor | float] = {
            "entropy": rollout.entropy[rollout.mask].mean(),
            "length": rollout.lengths.float().mean(),
            "truncation_rate": rollout.truncated.float().mean(),
            **{f"extra/{name}": value for name, value in scores.metrics.items()},
        }
        self.log_dict({prefix + key: value for key, value in values.items()}, batch_size=len(rollout.lengths))

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.log(f"time/{phase}", time.perf_counter() - start)
