"""Advantage rules as callbacks."""

from abc import ABC, abstractmethod

from lightning import Callback, Trainer
from torch import Tensor

from lit_mogrpo import functional
from lit_mogrpo.errors import require
from lit_mogrpo.types import Spec


class Advantage(Callback, ABC):
    """Turns rewards into advantages: `advantage(rewards[B, G, K], spec) -> [B, G]`.

    Lightning has no hook between rollout and loss, so a module gets its rule with `Advantage.find` in
    `setup`, and calls it. It needs no Trainer. A subclass implements `compute`.
    """

    def __call__(self, rewards: Tensor, spec: Spec | None = None) -> Tensor:
        return self.compute(rewards, None if spec is None else spec.weights)

    @abstractmethod
    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        """[B, G] from `rewards[B, G, K]` (NaN where missing) and `weights[B, K]` (None for equal ones)."""

    @staticmethod
    def find(trainer: Trainer) -> "Advantage":
        """The one Advantage among the trainer's callbacks."""
        found = [c for c in trainer.callbacks if isinstance(c, Advantage)]  # type: ignore[attr-defined]
        require(found, "The trainer has no Advantage callback: add one, as in callbacks=[MOGRPOAdvantage()].")
        names = ", ".join(type(callback).__name__ for callback in found)
        require(len(found) == 1, f"The trainer has {len(found)} Advantage callbacks ({names}): keep one.")
        return found[0]


class MOGRPOAdvantage(Advantage):
    """Normalises each reward on its own, then adds them."""

    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        return functional.mo_grpo_advantage(rewards, weights)


class GDPOAdvantage(Advantage):
    """MO-GRPO, whitened over the batch."""

    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        return functional.gdpo_advantage(rewards, weights)


class GRPOAdvantage(Advantage):
    """Adds the rewards, then normalises the sum."""

    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        return functional.grpo_advantage(rewards, weights)


class DrGRPOAdvantage(Advantage):
    """Adds the rewards, then subtracts the group's mean."""

    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        return functional.dr_grpo_advantage(rewards, weights)
