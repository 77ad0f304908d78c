"""What passes between data, tasks, the module and callbacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

Messages = list[dict[str, Any]]
"""A chat: dicts with `role` and `content`."""

Prompt = str | Messages

Batch = dict[str, Any]
"""Column name to a list with one value per group, plus `spec` once a SpecSampler has run."""

BASE = "base"
"""As a floor: the starting model's own level."""

Floors = Mapping[str, float | str]
"""Reward name to the mean that it is to stay at or above: a number, or `BASE`."""


@dataclass
class Spec:
    """What is wanted of the objectives. All samples of a group share that group's row."""

    names: tuple[str, ...]
    """The rewards, in the order of the K axis."""
    weights: Tensor
    """[B, K], non-negative."""
    floors: Floors = field(default_factory=dict)
    prompts: list[Prompt] | None = None
    """With a template, what the policy is to see in place of the batch's prompts."""
    base_rewards: Tensor | None = None
    """[B, K], the starting model's mean rewards on these prompts. The module sets it for `BASE` floors."""


@dataclass
class Rollout:
    """G sampled sequences for each of B prompts, padded on the right to T steps."""

    actions: Tensor
    """[B, G, T]"""
    log_probs: Tensor
    """[B, G, T], of each action under the policy that sampled it."""
    entropy: Tensor
    """[B, G, T], of that policy at each step."""
    lengths: Tensor
    """[B, G], steps taken, the one that ended the sequence included."""
    truncated: Tensor
    """[B, G], whether the step limit ended the sequence."""

    @property
    def mask(self) -> Tensor:
        """[B, G, T], true at the steps that were taken."""
        return torch.arange(self.actions.shape[-1], device=self.lengths.device) < self.lengths[..., None]

    def record(self, group: int, sample: int) -> dict[str, Any]:
        """One sample as JSON-ready fields, for logs."""
        return {"length": int(self.lengths[group, sample]), "truncated": bool(self.truncated[group, sample])}


@dataclass
class MicroBatch:
    """The share of a rollout that goes through one forward and backward pass. Tasks add their inputs."""

    steps: Tensor
    """[N], the steps it scores, as indices into the flattened [B, G, T] axes."""


@dataclass
class Scores:
    """The rewards of a rollout, and whatever the reward functions asked to have logged."""

    rewards: Tensor
    """[B, G, K] in float64, NaN where a reward does not apply."""
    metrics: dict[str, float] = field(default_factory=dict)
    extras: dict[str, list[Any]] = field(default_factory=dict)
    """Column name to one value per sample, in [B, G] order."""


@dataclass
class StepResult:
    """What a training or validation step hands to callbacks, as `outputs["result"]`."""

    rollout: Rollout
    scores: Scores
    advantages: Tensor | None = None
    """[B, G]; None in validation."""
    spec: Spec | None = None


def seeded_generator(*key: int) -> torch.Generator:
    """A generator that depends on `key` alone, so that no random state needs saving."""
    seed = np.random.SeedSequence([len(key), *key]).generate_state(1)[0]
    return torch.Generator().manual_seed(int(seed))
