"""Evaluating the policy of a control task."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from lit_mogrpo.callbacks.completion_log import sample_records
from lit_mogrpo.control import ControlPolicy, Environment, play
from lit_mogrpo.errors import require
from lit_mogrpo.evaluation.front import Front, check_reference
from lit_mogrpo.evaluation.results import Evaluation
from lit_mogrpo.options import EpisodeOptions
from lit_mogrpo.steering import Steering, Wanted
from lit_mogrpo.types import Scores, StepResult

MOST_SPECS, FINEST_GRID = 1300, 20
MOST_STARTS, MOST_GROUPS = 256, 8192
"""Of an evaluation that is not told how many starts to play."""
GROUPS_AT_ONCE = 128
MARGIN = 0.1


def evaluate_policy(
    policy: ControlPolicy,
    env: Environment,
    starts: int | None = None,
    rollout: EpisodeOptions | None = None,
    *,
    seed: int = 0,
    specs: Sequence[Wanted] | None = None,
    profiles: Mapping[str, Mapping[str, float]] | None = None,
    reference: Mapping[str, float] | None = None,
) -> Evaluation:
    """Play from `starts` starts that neither training nor validation has drawn.

    A steered policy plays under each of `specs`, with the same random numbers: by default the `profiles`,
    or else an even grid of weights. `reference` is the corner from which hypervolumes are measured.
    """
    options, names = rollout or EpisodeOptions(), env.reward_names
    require(
        policy.steered_by or (specs is None and reference is None),
        "A sweep needs a policy that was trained on sampled weights, as with spec=dirichlet.",
    )
    check_reference(reference, names)
    steering = Steering(names, profiles=profiles or {})
    sweep = steering.sweep(specs, list(steering.profiles) or weight_grid(names)) if policy.steered_by else {}

    labels = list(sweep) or [""]
    starts = starts or min(MOST_STARTS, max(2, MOST_GROUPS // len(labels)))
    groups = list(itertools.product(range(starts), labels))

    records: list[dict[str, Any]] = []
    returns, truncated = [], []
    for first in tqdm(range(0, len(groups), GROUPS_AT_ONCE), "Playing", leave=False, disable=None):
        part = groups[first : first + GROUPS_AT_ONCE]
        keys = [(seed, 2, start) for start, _ in part]
        weights = torch.tensor([list(sweep[label].values()) for _, label in part]) if sweep else None
        episodes = play(policy, env, keys, options.val_group_size, weights, greedy=options.val_greedy)
        for record in sample_records(StepResult(episodes, Scores(episodes.returns)), names):
            start, label = part[record["group"]]
            records.append({"split": "test", **record, "group": start, **({"spec": label} if sweep else {})})
        returns.append(episodes.returns)
        truncated.append(episodes.truncated)

    result = Evaluation("test", starts, records, unit="starts")
    rewards = torch.cat(returns).unflatten(0, (starts, -1))
    for name, values in zip(names, rewards.flatten(1, 2).unbind(-1), strict=True):
        result.add_mean(name, values)
    result.add_mean("truncation_rate", torch.cat(truncated).double().view(starts, -1))
    if sweep:
        true = env.true_front()
        corner = dict(
            zip(names, _corner(rewards.flatten(0, 2) if true is None else torch.tensor(true)), strict=True)
        )
        result.front = Front.of(rewards, sweep, corner | dict(reference or {}), true)
    return result


def _corner(points: Tensor) -> list[float]:
    """0 for a reward that is always above it. Else a little below its lowest, or that point has no volume."""
    low, high = points.nan_to_num().aminmax(dim=0)
    return torch.where(low > 0, 0, low - MARGIN * torch.where(high > low, high - low, 1)).tolist()


def weight_grid(names: Sequence[str]) -> list[Wanted]:
    """All shares that are multiples of one fraction, the finest that does not give too many."""
    fits = (n for n in range(FINEST_GRID, 1, -1) if math.comb(n + len(names) - 1, n) <= MOST_SPECS)
    deals = itertools.combinations_with_replacement(names, next(fits, 1))
    return [{name: deal.count(name) for name in names} for deal in deals]
