"""MO-Gymnasium's environments."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lit_mogrpo.control.environment import Environment, Transition, numbered
from lit_mogrpo.control.observations import Encoder
from lit_mogrpo.errors import InputError, RewardError, require
from lit_mogrpo.steering import check_names, is_number

DEFAULT_MAX_STEPS, MAX_STEPS = 1000, 100_000


class GymEnvironment(Environment):
    """An MO-Gymnasium environment with discrete actions, in as many copies as there are episodes.

    Gymnasium's own vector environments have a fixed size and restart an episode that has ended, so a batch
    would cost as much as if all its episodes were the longest.

    Args:
        id: As for `mo_gymnasium.make`, which also gets `kwargs`.
        reward_names: By default r1, r2 and so on.
        max_steps: By default the environment's own limit, or 1000 if it has none.
        per_step: Divide the rewards by `max_steps`. An episode's own length would change what is best.
        noise: For some rewards, the standard deviation of noise that each step adds in training.
    """

    def __init__(
        self,
        id: str,
        kwargs: Mapping[str, Any] | None = None,
        reward_names: Sequence[str] | None = None,
        max_steps: int | None = None,
        per_step: bool = False,
        noise: Mapping[str, float] | None = None,
    ) -> None:
        require(
            max_steps is None or (type(max_steps) is int and 1 <= max_steps <= MAX_STEPS),
            f"env.max_steps must be a whole number from 1 to {MAX_STEPS}, or null, not {max_steps!r}.",
        )
        require(type(per_step) is bool, f"env.per_step must be true or false, not {per_step!r}.")
        require(isinstance(kwargs or {}, Mapping), f"env.kwargs must map names to values, not {kwargs!r}.")
        self.id = id
        self._make = partial(_make, id, {"max_episode_steps": max_steps, **(kwargs or {})})
        self.copies = [first := self._make()]
        from gymnasium.spaces import Discrete

        require(
            isinstance(first.action_space, Discrete),
            f"env.id={id} has actions from {first.action_space!s:.100}: only discrete ones work.",
        )
        require(
            first.has_wrapper_attr("reward_space"),
            f"env.id={id} is not an MO-Gymnasium environment: it has no reward_space.",
        )
        self.actions, self._first_action = int(first.action_space.n), int(first.action_space.start)
        self.reward_names = _checked_names(reward_names, first.get_wrapper_attr("reward_space").shape[0])
        self.max_steps = first.spec.max_episode_steps or DEFAULT_MAX_STEPS
        self._scale = 1 / self.max_steps if per_step else 1.0
        self._encode = Encoder(first.observation_space)
        self.observation_size = self._encode.size
        if noise is not None:
            self.noise = np.diag(_checked_noise(noise, self.reward_names)) * self._scale

    @property
    def name(self) -> str:
        return f"env.id={self.id}"

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self.copies += [self._make() for _ in seeds[len(self.copies) :]]
        pairs = zip(self.copies, seeds.tolist(), strict=False)
        return self._encode([copy.reset(seed=seed)[0] for copy, seed in pairs])

    def step(self, episodes: np.ndarray, actions: np.ndarray) -> Transition:
        pairs = zip(episodes.tolist(), (actions + self._first_action).tolist(), strict=True)
        outcomes = [self.copies[episode].step(action) for episode, action in pairs]
        observations, rewards, terminated, truncated, _ = zip(*outcomes, strict=True)
        shapes = {np.shape(reward) for reward in rewards} - {(len(self.reward_names),)}
        if shapes:
            raise RewardError(f"{self.name} gave a reward of shape {shapes.pop()}, unlike its reward_space.")
        return Transition(
            self._encode(observations),
            np.array(rewards, np.float64) * self._scale,
            np.array(terminated, bool),
            np.array(truncated, bool),
        )

    def true_front(self) -> np.ndarray | None:
        known = getattr(self.copies[0].unwrapped, "pareto_front", None)
        return np.array(known(gamma=1.0), np.float64) * self._scale if callable(known) else None


def _make(id: str, kwargs: dict[str, Any]) -> Any:
    try:
        import mo_gymnasium
    except ImportError as error:
        raise InputError("env.id needs MO-Gymnasium: pip install 'lit_mogrpo[control]'.") from error
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            return mo_gymnasium.make(id, **kwargs)
    except Exception as error:  # An environment's constructor may raise anything.
        raise InputError(f"Cannot make env.id={id}: {str(error) or repr(error):.400}") from error


def _checked_names(names: Any, count: int) -> tuple[str, ...]:
    if names is None:
        return numbered(count)
    require(
        isinstance(names, list | tuple)
        and all(isinstance(name, str) and name.isidentifier() for name in names)
        and len(set(names)) == len(names) == count,
        f"env.reward_names must list {count} different names of letters, digits and _, not {names!r}.",
    )
    return tuple(names)


def _checked_noise(noise: Any, names: Sequence[str]) -> list[float]:
    require(
        isinstance(noise, Mapping) and all(is_number(std) and std >= 0 for std in noise.values()),
        f"env.noise must map reward names to standard deviations, as in {{{names[0]}: 2}}, not {noise!r}.",
    )
    check_names(noise, names, "env.noise")
    return [noise.get(name, 0.0) for name in names]
