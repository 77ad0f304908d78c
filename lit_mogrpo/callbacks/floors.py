"""Keeping rewards at or above their floors."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from lit_mogrpo.errors import InputError
from lit_mogrpo.functional.groups import resolution
from lit_mogrpo.types import BASE, Spec

SMOOTHING, PROPORTIONAL, INTEGRAL = 0.3, 2.0, 0.15
RELEASE, RELEASE_AFTER = 0.95, 20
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
    steps: int = 0
    level: float = 0.0
    """The mean, over steps, of a batch's mean margin."""
    within: float = 0.0
    between: float = 0.0
    """Sums of squares over steps: of margins within a batch, and of the batches' means."""
    steps_at_limit: int = 0
    clean_steps: int = 0
    """Since a sample last fell short."""

    def update(self, margins: Tensor) -> None:
        """Take a step's `margins`: each sample's reward minus its floor, NaN where either is missing."""
        margins = margins[~margins.isnan()]
        if not len(margins):
            return
        mean, self.steps = margins.mean(), self.steps + 1
        surprise = float(mean) - self.level
        self.level += surprise / self.steps
        self.between += surprise * (float(mean) - self.level)
        self.within += float(margins.var(correction=0))
        # A batch of one prompt shows nothing of how prompts differ, and the clamp would then count votes.
        spread = (max(self.within, self.between) / self.steps) ** 0.5
        gap = float((mean / spread).nan_to_num().clamp(-MAX_GAP, MAX_GAP))
        self.gap += SMOOTHING * (gap - self.gap)
        self.clean_steps = self.clean_steps + 1 if margins.min() >= 0 else 0
        # A floor at a reward's top score is never exceeded, so only this lets its multiplier go.
        kept = RELEASE if self.clean_steps >= RELEASE_AFTER else 1.0
        self.integral = _bounded(kept * self.integral - INTEGRAL * gap)
        self.value = _bounded(self.integral - PROPORTIONAL * self.gap)
        self.steps_at_limit = self.steps_at_limit + 1 if self.value == MAX_MULTIPLIER else 0


def _bounded(multiplier: float) -> float:
    return min(max(multiplier, 0.0), MAX_MULTIPLIER)


def floor_margins(rewards: Tensor, spec: Spec) -> Tensor:
    """[B, G, floors]: each sample's reward minus its floor, which for "base" is its own prompt's."""
    columns = [spec.names.index(name) for name in spec.floors]
    scores = rewards[..., columns].double()
    levels = torch.empty_like(scores)
    for place, (name, floor) in enumerate(spec.floors.items()):
        if floor != BASE:
            levels[..., place] = float(floor)
        elif spec.base_rewards is not None:
            levels[..., place] = spec.base_rewards[:, columns[place], None]
        else:
            raise InputError(
                f"The floor of {name!r} is {BASE}: set spec.base_rewards to the starting model's mean "
                "rewards on the batch's prompts, [B, K], before calling the advantage."
            )
    margins = scores - levels
    # The mean of a constant reward can be a rounding step above it.
    return margins.masked_fill(margins.abs() <= resolution(rewards.dtype) * levels.abs(), 0)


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
