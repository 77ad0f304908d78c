"""What a control task asks of its environment."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np


class Transition(NamedTuple):
    """One step of N episodes."""

    observations: np.ndarray
    """[N, observation_size] in float32."""
    rewards: np.ndarray
    """[N, K], without the environment's `noise`."""
    terminated: np.ndarray
    """[N]"""
    truncated: np.ndarray
    """[N]"""


class Environment(ABC):
    """Runs any number of episodes side by side. An episode's score is the sum of its rewards."""

    reward_names: tuple[str, ...]
    observation_size: int
    actions: int
    max_steps: int
    """Episodes are truncated here."""
    noise: np.ndarray | None = None
    """[K, K]. In training, each step's rewards have `standard_normal(K) @ noise` added."""

    @property
    def name(self) -> str:
        """Tells this environment from others that a policy's shape would fit."""
        return type(self).__name__

    @abstractmethod
    def reset(self, seeds: np.ndarray) -> np.ndarray:
        """Begin an episode for each seed, and return their observations."""

    @abstractmethod
    def step(self, episodes: np.ndarray, actions: np.ndarray) -> Transition:
        """Advance the `episodes` that are still running, which are indices into the seeds."""

    def true_front(self) -> np.ndarray | None:
        """[points, K], the best scores that a policy without chance can reach, if they are known."""
        return None


def numbered(count: int) -> tuple[str, ...]:
    """The paper's names for rewards."""
    return tuple(f"r{k + 1}" for k in range(count))
