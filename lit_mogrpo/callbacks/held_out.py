"""How the rewards have moved on the held-out prompts, for the callbacks that act on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from lit_mogrpo.callbacks.advantage import Advantage
from lit_mogrpo.callbacks.spec import SpecSampler, reward_names
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import require
from lit_mogrpo.functional.estimates import Estimate, estimate
from lit_mogrpo.types import BASE, Floors


@dataclass
class Step:
    """Of all ranks, on the CPU."""

    rewards: Tensor
    """[B, G, K]"""
    advantages: Tensor | None
    """[B, G]"""
    weights: Tensor
    """[B, K], each row adding up to 1."""
    in_effect: Tensor
    """[B, K], the weights with the floors' multipliers."""


def read_step(trainer: Trainer, outputs: Any, batch: Any) -> Step | None:
    """From a `MOGRPOModule`'s `result`, or from another module's `rewards` and `advantages`."""
    outputs = outputs if isinstance(outputs, Mapping) else {}
    if result := outputs.get("result"):
        rewards, advantages, spec = result.scores.rewards, result.advantages, result.spec
    elif "rewards" in outputs:
        rewards, advantages = outputs["rewards"], outputs.get("advantages")
        spec = batch.get("spec") if isinstance(batch, Mapping) else None
    else:
        return None
    weights = torch.ones_like(rewards[:, 0]) if spec is None else spec.weights
    in_effect = Advantage.find(trainer).multipliers.added_to(spec) if spec and spec.floors else weights
    ranks = Ranks(trainer)
    whole: Any = [
        None if values is None else ranks.all_groups(values.detach().cpu())
        for values in (rewards, advantages, weights / weights.sum(-1, keepdim=True), in_effect)
    ]
    return Step(*whole)


class HeldOut(Callback):
    """Compares each validation with the one before any step, prompt by prompt.

    The validation prompts must come in the same order each time. A subclass implements `compared`.
    """

    def __init__(self) -> None:
        self.start: Tensor | None = None
        """[prompts, G, K]"""
        self.asked = torch.zeros((), dtype=torch.float64)
        """[K], the weights of the steps so far, added up."""
        self._batches: list[Tensor] = []

    def compared(self, trainer: Trainer, pl_module: LightningModule, now: Tensor, start: Tensor) -> None:
        """Called after a validation, with each prompt's mean rewards, [prompts, K]."""

    def trained(self, trainer: Trainer, step: Step) -> None:
        """Called after a training step."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.names = reward_names(self, pl_module)
        self.floors: Floors = sampler.floors if (sampler := SpecSampler.find(trainer)) else {}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        step = read_step(trainer, outputs, batch)
        require(
            step,
            f"{type(self).__name__} needs training_step to return a dict with `rewards` [B, G, K], and if "
            "it has them `advantages` [B, G].",
        )
        assert step is not None
        self.asked = self.asked + step.weights.double().mean(0)
        self.trained(trainer, step)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._batches = []

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        if not trainer.sanity_checking and (step := read_step(trainer, outputs, batch)):
            self._batches.append(step.rewards.double())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._batches:
            return
        now = torch.cat(self._batches)
        if trainer.global_step == 0:
            self.start = now
        elif self.start is not None and self.start.shape == now.shape:
            self.compared(trainer, pl_module, now.nanmean(1), self.start.nanmean(1))
        else:
            rank_zero_warn(
                f"{type(self).__name__} cannot judge this validation: it has seen none of the same prompts "
                "from before the first step."
            )

    def above_floors(self, now: Tensor, start: Tensor) -> dict[str, Estimate]:
        """By how much each floor is cleared."""
        return {
            name: estimate(now[:, k] - (start[:, k] if floor == BASE else float(floor)))
            for name, floor in self.floors.items()
            for k in [self.names.index(name)]
        }

    def state_dict(self) -> dict[str, Any]:
        return {"start": self.start, "asked": self.asked}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
