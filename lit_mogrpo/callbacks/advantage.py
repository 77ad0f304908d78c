"""Advantage rules as callbacks."""

import logging
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lit_mogrpo import functional
from lit_mogrpo.callbacks.floors import PATIENCE, Multiplier, Multipliers, floor_margins
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import require
from lit_mogrpo.functional.balance import pooled_correlation, z_products
from lit_mogrpo.types import Spec

log = logging.getLogger(__name__)


class Advantage(Callback, ABC):
    """Turns rewards into advantages: `advantage(rewards[B, G, K], spec) -> [B, G]`.

    Lightning has no hook between rollout and loss, so a module gets its rule with `Advantage.find` in
    `setup`, and calls it. It needs no Trainer. A subclass implements `compute`.

    A spec's floors become multipliers that are added to its weights. Each call outside validation moves
    them, by the groups of all ranks.
    """

    honours_floors = False
    """True of a rule whose weights act after each reward is normalised."""
    _trainer: Trainer | None = None

    @cached_property
    def multipliers(self) -> Multipliers:
        return Multipliers()

    def __call__(self, rewards: Tensor, spec: Spec | None = None) -> Tensor:
        if spec is None or not spec.floors:
            return self.compute(rewards, None if spec is None else spec.weights)
        self.check_floors()
        if self.learning:
            self.multipliers.observe(list(spec.floors), self.all_groups(floor_margins(rewards, spec)))
            self._report_unreachable(spec)
        return self.compute(rewards, self.multipliers.added_to(spec))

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

    @property
    def learning(self) -> bool:
        """Whether this call is to move running statistics."""
        return self._trainer is None or not (self._trainer.evaluating or self._trainer.sanity_checking)

    def all_groups(self, values: Tensor) -> Tensor:
        """`values[B, ...]` of every rank, for running statistics."""
        trainer = self._trainer
        return Ranks(trainer).all_groups(values) if trainer and trainer.training else values

    def check_floors(self) -> None:
        require(
            self.honours_floors,
            f"{type(self).__name__} cannot honour spec.floors, which act on each reward after it is "
            "normalised: choose advantage=mo_grpo, gdpo or balanced, or set spec.floors=null.",
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._trainer = trainer

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        for name, multiplier in self.multipliers.items():
            values = {f"floor/{name}/multiplier": multiplier.value, f"floor/{name}/gap": multiplier.gap}
            pl_module.log_dict(values)

    def state_dict(self) -> dict[str, Any]:
        return {"multipliers": self.multipliers.state()} if self.multipliers else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.multipliers.update({n: Multiplier(**m) for n, m in state_dict.get("multipliers", {}).items()})

    def _report_unreachable(self, spec: Spec) -> None:
        for name, floor in spec.floors.items():
            multiplier = self.multipliers[name]
            if multiplier.steps_at_limit == PATIENCE and (not self._trainer or self._trainer.is_global_zero):
                log.warning(
                    "\nThe floor of %s (%s) may be out of reach: it has had the largest multiplier for %d "
                    "steps and is still not met. Meanwhile the other rewards have little say.",
                    name,
                    floor,
                    PATIENCE,
                )


class MOGRPOAdvantage(Advantage):
    """Normalises each reward on its own, then adds them."""

    honours_floors = True

    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        return functional.mo_grpo_advantage(rewards, weights)


class BalancedAdvantage(Advantage):
    """MO-GRPO in which rewards that say the same do not outvote the others.

    Their correlation is pooled over groups, ranks and about the last `memory` steps.
    """

    honours_floors = True

    def __init__(self, memory: int = 20) -> None:
        require(
            type(memory) is int and memory >= 1,
            f"advantage.memory must be a whole number of steps from 1, not {memory!r}.",
        )
        self.memory = memory
        self.products: Tensor | None = None

    def compute(self, rewards: Tensor, weights: Tensor | None) -> Tensor:
        products = z_products(self.all_groups(functional.group_z_scores(rewards))).cpu()
        if self.products is not None:
            products += (1 - 1 / self.memory) * self.products
        advantages = functional.balanced_advantage(rewards, weights, pooled_correlation(products))
        if self.learning:
            self.products = products
        return advantages

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"products": self.products}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.products = state_dict["products"]


class GDPOAdvantage(Advantage):
    """MO-GRPO, whitened over the batch."""

    honours_floors = True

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
