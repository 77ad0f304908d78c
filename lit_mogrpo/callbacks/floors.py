"""Keeping rewards at or above their floors."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from lit_mogrpo.errors import require
from lit_mogrpo.types import BASE, Spec

SMOOTHING, PROPORTIONAL, INTEGRAL = 0.3, 2.0, 0.15
MAX_MULTIPLIER = 5.0
MAX_GAP = 3.0
PATIENCE = 10
"""Steps at the largest multiplier after which a floor counts as out of reach."""


@dataclass
class Multiplier:
    """A Lagrange multiplier under proportional-integral control, in units that no reward's scale enters."""

    value: float = 0.0
    gap: float = 0.0
    """How far the reward has lately been above its floor, in standard deviations."""
    integral: float = 0.0
    spread: float = 0.0
    """The root mean square, over steps, of a batch's standard deviation."""
    steps: int = 0
    steps_at_limit: int = 0

    def update(self, margins: Tensor) -> None:
        """Take a step's `margins`: each sample's reward minus its floor, NaN where either is missing."""
        margins = margins[~margins.isnan()]
        if not len(margins):
            return
        self.steps += 1
        self.spread = (
            self.spread**2 + (float(margins.var(correction=0)) - self.spread**2) / self.steps
        ) ** 0.5
        gap = float((margins.mean() / self.spread).nan_to_num().clamp(-MAX_GAP, MAX_GAP))
        self.gap += SMOOTHING * (gap - self.gap)
        self.integral = _bounded(self.integral - INTEGRAL * gap)
        self.value = _bounded(self.integral - PROPORTIONAL * self.gap)
        self.steps_at_limit = self.steps_at_limit + 1 if self.value == MAX_MULTIPLIER else 0


def _bounded(multiplier: float) -> float:
    return min(max(multiplier, 0.0), MAX_MULTIPLIER)


def floor_margins(rewards: Tensor, spec: Spec) -> Tensor:
    """[B, G, floors]: each sample's reward minus its floor, which for "base" is its own prompt's."""
    margins = []
    for name, floor in spec.floors.items():
        k = spec.names.index(name)
        require(
            floor != BASE or spec.base_rewards is not None,
            f"The floor of {name!r} is {BASE}: set spec.base_rewards to the starting model's mean rewards on "
            "the batch's prompts, [B, K], before calling the advantage.",
        )
        level: Any = spec.base_rewards[:, k, None].to(rewards.device) if floor == BASE else floor  # type: ignore[index]
        margins.append(rewards[..., k].double() - level)
    return torch.stack(margins, -1)


class Multipliers(dict[str, Multiplier]):
    """By reward."""

    def observe(self, names: list[str], margins: Tensor) -> None:
        for name, own in zip(names, margins.unbind(-1), strict=True):
            self.setdefault(name, Multiplier()).update(own)

    def added_to(self, spec: Spec) -> Tensor:
        """[B, K]: the spec's weights at length 1, plus the multipliers."""
        values = [self[name].value if name in self and name in spec.floors else 0.0 for name in spec.names]
        weights = spec.weights.double()
        return weights / weights.norm(dim=-1, keepdim=True) + weights.new_tensor(values)

    def state(self) -> dict[str, Any]:
        return {name: asdict(multiplier) for name, multiplier in self.items()}
