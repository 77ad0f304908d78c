"""The LightningModule that every task shares: policy, reference, and the one training step."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar, cast

import torch
from lightning import Trainer
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from lit_mogrpo.callbacks import Advantage, SpecSampler
from lit_mogrpo.distributed import Ranks, choose_backend
from lit_mogrpo.distributed.choice import check_strategy
from lit_mogrpo.errors import require
from lit_mogrpo.functional import clipped_loss, k3_kl, step_weights
from lit_mogrpo.functional.loss import is_clipped
from lit_mogrpo.metrics import RewardStatistics, rollout_metrics, spec_metrics
from lit_mogrpo.optimizer import build_optimizer
from lit_mogrpo.options import LossOptions, OptimizerOptions
from lit_mogrpo.resumable import ResumableModule
from lit_mogrpo.types import BASE, Batch, MicroBatch, Rollout, Scores, Spec, StepResult

log = logging.getLogger(__name__)

MAX_GAP = {"32-true": 0.01, "bf16-mixed": 0.2}
"""The precisions that are supported, each with a mean log-prob error well above what its rounding causes."""

PolicyT = TypeVar("PolicyT", bound=nn.Module)
RolloutT = TypeVar("RolloutT", bound=Rollout)
MicroBatchT = TypeVar("MicroBatchT", bound=MicroBatch)


class MOGRPOModule(ResumableModule, ABC, Generic[PolicyT, RolloutT, MicroBatchT]):
    """Trains a policy on several rewards. A task subclasses it and fills in the abstract methods.

    A step is one rollout and the `loss.passes` updates made from it. `Trainer.max_steps`, the
    learning-rate schedule and the logs all count steps. The trainer needs one `Advantage` callback.

    On several ranks, each samples and scores its own groups. All then receive the whole batch, compute the
    same advantages and metrics, and take equal shares of the update. Callbacks see the whole batch too.
    """

    policy: PolicyT
    reference: PolicyT | None
    shares_whole_batch = True
    logs_every_step = True
    """False where logging would outweigh a step: only steps that reach the logger are then measured."""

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
        self.train_statistics = RewardStatistics(self.reward_names, sync_on_compute=False)
        self.val_statistics = RewardStatistics(self.reward_names, sync_on_compute=False)
        self._noted: dict[str, Tensor | float] = {}
        self._unlogged: StepResult | None = None

    @abstractmethod
    def load_policy(self) -> PolicyT:
        """The starting policy. The reference, if one is needed, is a frozen copy of what it trains."""

    @abstractmethod
    def rollout(self, policy: PolicyT, batch: Batch, key: tuple[int, ...]) -> RolloutT:
        """Sample a group from `policy` for each entry of the batch. `key` names this draw.

        Seed a group with it and the group's place in `self.ranks.positions`, and ranks make no difference.
        """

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
        check_strategy(trainer.strategy)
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
        self.ranks = Ranks(self.trainer)
        self.backend = choose_backend(self.trainer, self.optimizer_options.max_grad_norm)
        self.sampler = SpecSampler.find(self.trainer)
        floors = self.sampler.floors if self.sampler else {}
        self.needs_reference = bool(self.loss_options.beta) or BASE in floors.values()
        if stage == "fit":
            self.advantage = Advantage.find(self.trainer)

    def configure_model(self) -> None:
        if not hasattr(self, "policy"):
            self.policy = self.backend.place(self.load_policy()).train()
            self.reference = self.backend.frozen_copy(self.policy) if self.needs_reference else None

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer, schedule = build_optimizer(
            self.policy.parameters(), self.optimizer_options, self.trainer.estimated_stepping_batches
        )
        return [optimizer], [schedule]

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        key, self._noted = (0, self.global_step), {}
        rollout, scores, spec = self._collect(self.policy, batch, key)
        mask, rewards = self._trained_on(rollout, scores)
        if self.loss_options.mask_truncated and not mask.any():
            log.warning("Every sample was truncated, so loss.mask_truncated leaves this step nothing.")
        if spec is not None and BASE in spec.floors.values():
            spec.base_rewards = self._base_rewards(batch, key)
        advantages = self.advantage(rewards, spec)

        share = self.ranks.share(self._with_gradient(mask, advantages))
        with self._timed("reference"), torch.no_grad():
            parts = self.micro_batches(rollout, share)
            reference = torch.zeros_like(rollout.log_probs).flatten()
            if self.reference is not None and self.loss_options.beta:
                with self.backend.whole(self.reference):
                    for part in parts:
                        reference[part.steps] = self.log_probs(self.reference, part).to(reference.dtype)
        with self._timed("update"):
            self._update(rollout, mask, share, advantages, parts, reference)

        self._unlogged = result = StepResult(rollout, scores, advantages, spec)
        if self.step_is_logged:
            self._log_step()
        return {"result": result}

    @property
    def step_is_logged(self) -> bool:
        """Of the step that has just been taken."""
        every = cast(Any, self.trainer).log_every_n_steps
        return self.logs_every_step or (every > 0 and self.global_step % every == 0)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        # A trainer that is told to stop writes a row, which would otherwise repeat an earlier step's.
        if self.trainer.should_stop:
            self._log_step()

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        # The key leaves out the step, so that two validations differ by the policy and not by luck.
        rollout, scores, spec = self._collect(self.policy, batch, key=(1, batch_idx))
        self.val_statistics.update(scores.rewards)
        values = {f"val/{key}": value for key, value in rollout_metrics(rollout, scores).items()}
        self.log_dict(values, batch_size=len(rollout.lengths))
        return {"result": StepResult(rollout, scores, spec=spec)}

    def on_validation_model_zero_grad(self) -> None:
        """Each update has cleared its gradients, in the way that suits the strategy."""

    def on_validation_epoch_end(self) -> None:
        self._log_rewards("val/", self.val_statistics)
        self.validated_at = self.global_step

    @torch.no_grad()
    def _collect(
        self, policy: PolicyT, batch: Batch, key: tuple[int, ...]
    ) -> tuple[RolloutT, Scores, Spec | None]:
        """Sample and score this rank's groups, of which it may have none, and receive the others'."""
        whose = "" if policy is self.policy else "base_"

        def own() -> tuple[RolloutT, Scores, Spec | None] | None:
            with self._timed(f"{whose}sample"), self.backend.whole(policy):
                if self.ranks.size > 1 and not len(next(iter(batch.values()))):
                    return None
                rollout = self.rollout(policy, batch, key)
            with self._timed(f"{whose}score"):
                return rollout, self.score(batch, rollout), batch.get("spec")

        return self.ranks.whole_batch(own)

    def _trained_on(self, rollout: RolloutT, scores: Scores) -> tuple[Tensor, Tensor]:
        """The mask of steps, and the rewards: a sample that is left out must not move its siblings'."""
        mask = rollout.mask & ~(rollout.truncated[..., None] & self.loss_options.mask_truncated)
        return mask, scores.rewards.masked_fill(~mask.any(-1, keepdim=True), torch.nan)

    def _with_gradient(self, mask: Tensor, advantages: Tensor) -> Tensor:
        """Without a KL term, a sample with an advantage of 0 adds nothing, and needs no pass."""
        needed = mask if self.loss_options.beta else mask & (advantages != 0)[..., None]
        # One pass is left even so, for Adam to take its step on a gradient of zeros.
        return needed if needed.any() else _shortest(mask)

    def _base_rewards(self, batch: Batch, key: tuple[int, ...]) -> Tensor:
        """[B, K], from the starting model on the same prompts and with the same random numbers."""
        require(self.reference is not None, f"A {BASE} floor must be among the sampler's `floors` at set-up.")
        rollout, scores, _ = self._collect(cast(PolicyT, self.reference), batch, key)
        return self._trained_on(rollout, scores)[1].nanmean(1)

    def _update(
        self,
        rollout: RolloutT,
        mask: Tensor,
        share: Tensor,
        advantages: Tensor,
        parts: list[MicroBatchT],
        reference: Tensor,
    ) -> None:
        """Train on the steps in `mask`, of which `parts` hold this rank's `share`."""
        options = self.loss_options
        weights = step_weights(mask, options.normalizer).flatten()
        step_advantages = advantages.float()[..., None].expand_as(mask).flatten()
        passes = [(part, 1.0) for part in parts] + [
            (part, 0.0) for part in self._fillers(rollout, mask, len(parts))
        ]
        # The first pass runs on the weights that sampled, so it yields the old log-probs for free.
        old = torch.zeros_like(reference)
        loss, clipped, grad_norm = (reference.new_zeros(()) for _ in range(3))
        for index in range(options.passes):
            for number, (part, counts) in enumerate(passes, 1):
                steps = part.steps
                with self.backend.accumulating(last=number == len(passes)):
                    log_probs = self.log_probs(self.policy, part)
                    if index == 0 and counts:
                        old[steps] = log_probs.detach().to(old.dtype)
                    against = old[steps], step_advantages[steps], options.clip_low, options.clip_high
                    losses = clipped_loss(log_probs, *against)
                    if options.beta:
                        losses = losses + options.beta * k3_kl(log_probs, reference[steps])
                    part_loss = (losses * (counts * weights[steps])).sum()
                    # The ranks' gradients are averaged, and the loss is their sum.
                    self.manual_backward(part_loss * self.ranks.size)
                loss += part_loss.detach()
                if index:
                    clipped += counts * is_clipped(log_probs.detach(), *against).sum()
            grad_norm += self._optimizer_step(ends_step=index == options.passes - 1)

        own, count = share.flatten(), mask.sum().clamp(min=1)
        compared = self._with_gradient(mask, advantages).sum().clamp(min=1)
        gap = (old - rollout.log_probs.flatten())[own].abs().sum()
        kl = k3_kl(old, reference)[own].sum() if options.beta else torch.zeros_like(gap)
        loss, clipped, gap, kl = self.ranks.sum(
            torch.stack([loss, clipped / count, gap / compared, kl / count])
        )
        means = {"loss": loss, "clip_rate": clipped, "grad_norm": grad_norm}
        self._noted |= {name: total / options.passes for name, total in means.items()} | {"log_prob_gap": gap}
        if gap > MAX_GAP[self.trainer.precision]:
            log.warning("Sampler and trainer disagree by %.3g per log-prob: this update is off-policy.", gap)
        if options.beta:
            self._noted["kl"] = kl

    def _fillers(self, rollout: RolloutT, mask: Tensor, parts: int) -> list[MicroBatchT]:
        """Passes over the shortest sequence, to count for nothing, so that all ranks make as many."""
        missing = max(self.ranks.gather(parts)) - parts
        if not missing:
            return []
        return self.micro_batches(rollout, _shortest(mask))[:1] * missing

    def _optimizer_step(self, ends_step: bool) -> Tensor:
        """Clip the gradient and apply it; return its norm before clipping."""
        optimizer = cast(LightningOptimizer, self.optimizers())
        number = self.global_step + 1
        # Going around Lightning's wrapper keeps global_step a count of rollouts.
        uncounted = partial(self.trainer.strategy.optimizer_step, optimizer.optimizer, lambda: None)
        norm = self.backend.update(self.policy, optimizer.step if ends_step else uncounted)
        require(norm.isfinite(), f"The gradient of step {number} is not finite: lower optimizer.lr.")
        if ends_step:
            self._noted["lr"] = optimizer.optimizer.param_groups[0]["lr"]
            cast(LRScheduler, self.lr_schedulers()).step()
        return norm

    def _log_step(self) -> None:
        result, self._unlogged = self._unlogged, None
        if result is not None:
            self.train_statistics.update(result.scores.rewards, result.advantages)
            self._log_rewards("", self.train_statistics)
            self.log_dict(
                self._noted | rollout_metrics(result.rollout, result.scores) | spec_metrics(result.spec)
            )

    def _log_rewards(self, prefix: str, statistics: RewardStatistics) -> None:
        values = statistics.compute()
        statistics.reset()
        self.log_dict({f"{prefix}reward/{key}": value for key, value in values.items() if not value.isnan()})
        # Loggers take their x axis from this key: steps completed, in training and validation alike.
        self.log("step", float(self.global_step))

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self._noted[f"time/{phase}"] = time.perf_counter() - start


def _shortest(mask: Tensor) -> Tensor:
    """`mask` for its shortest sequence alone."""
    lengths = mask.sum(-1)
    shortest = torch.zeros_like(mask).flatten(0, 1)
    shortest[lengths.masked_fill(lengths == 0, mask.shape[-1] + 1).argmin()] = True
    return mask & shortest.view_as(mask)
