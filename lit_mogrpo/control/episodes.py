"""Playing groups of episodes, all in step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_mogrpo.control.environment import Environment
from lit_mogrpo.errors import RewardError
from lit_mogrpo.types import Rollout

_DRAWS = 4
"""Keeps these random numbers apart from those of specs."""


@dataclass
class Episodes(Rollout):
    observations: list[Tensor]
    """For each group [steps taken, D], episode after episode."""
    returns: Tensor
    """[B, G, K] in float64."""
    weights: Tensor | None
    """[B, K], those that the policy was shown."""

    def record(self, group: int, sample: int) -> dict[str, Any]:
        fields = super().record(group, sample)
        return {"actions": self.actions[group, sample, : fields["length"]].tolist()} | fields


@torch.no_grad()
def play(
    policy: Callable[[Tensor, Tensor | None], Tensor],
    env: Environment,
    keys: Sequence[Sequence[int]],
    group_size: int,
    weights: Tensor | None = None,
    *,
    noisy: bool = False,
    greedy: bool = False,
    device: torch.device | str = "cpu",
) -> Episodes:
    """A group for each of `keys`, which alone seeds it. Its episodes share the environment's seed.

    Args:
        policy: From observations and rows of `weights[B, K]`, or None, to logits.
        noisy: Add the environment's `noise`. Without it the returns have the same mean.
        greedy: Take the likeliest actions.
    """
    generators = [np.random.default_rng([_DRAWS, len(key), *key]) for key in keys]
    seeds = np.repeat([generator.integers(2**31) for generator in generators], group_size)
    uniforms = np.concatenate([generator.random((group_size, env.max_steps)) for generator in generators])
    shown = None if weights is None else weights.to(device).repeat_interleave(group_size, 0)

    actions = np.zeros(uniforms.shape, np.int64)
    log_probs, entropy = np.zeros((2, *uniforms.shape), np.float32)
    returns, truncated = np.zeros((len(seeds), len(env.reward_names))), np.ones(len(seeds), bool)
    running, observations = np.arange(len(seeds)), env.reset(seeds)
    seen, owners = [], []
    for step in range(env.max_steps):
        seen.append(observations)
        owners.append(running)
        logits = policy(torch.from_numpy(observations).to(device), None if shown is None else shown[running])
        chosen, log_probs[running, step], entropy[running, step] = _choose(
            logits.log_softmax(-1).cpu().numpy(), None if greedy else uniforms[running, step]
        )
        actions[running, step] = chosen
        outcome = env.step(running, chosen)
        returns[running] += outcome.rewards
        truncated[running[outcome.terminated]] = False
        goes_on = ~(outcome.terminated | outcome.truncated)
        running, observations = running[goes_on], outcome.observations[goes_on]
        if not len(running):
            break
    if np.isinf(returns).any():
        raise RewardError("The environment gave an infinite reward.")

    owner, all_seen = np.concatenate(owners), np.concatenate(seen)
    if not np.isfinite(all_seen).all():
        raise RewardError("The environment gave an observation that is not finite.")
    lengths = np.bincount(owner)
    if noisy and env.noise is not None:
        draws = np.concatenate([each.standard_normal((group_size, len(env.noise))) for each in generators])
        # The sum of an episode's independent draws.
        returns += np.sqrt(lengths)[:, None] * (draws @ env.noise)

    def grouped(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.reshape(len(keys), group_size, *values.shape[1:])).to(device)

    in_order = torch.from_numpy(all_seen[owner.argsort(kind="stable")])
    return Episodes(
        actions=grouped(actions),
        log_probs=grouped(log_probs),
        entropy=grouped(entropy),
        lengths=grouped(lengths),
        truncated=grouped(truncated),
        observations=list(in_order.split(lengths.reshape(-1, group_size).sum(1).tolist())),
        returns=grouped(returns),
        weights=None if weights is None else weights.to(device),
    )


def _choose(log_probs: np.ndarray, uniforms: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `log_probs[N, actions]`: the actions, their log-probs and the entropies."""
    probabilities = np.exp(log_probs, dtype=np.float64)
    if uniforms is None:
        chosen = log_probs.argmax(-1)
    else:
        cumulative = probabilities.cumsum(-1)
        chosen = (cumulative[:, :-1] <= uniforms[:, None] * cumulative[:, -1:]).sum(-1)
    terms = np.multiply(probabilities, log_probs, out=probabilities, where=probabilities > 0)
    return chosen, log_probs[np.arange(len(chosen)), chosen], -terms.sum(-1)
