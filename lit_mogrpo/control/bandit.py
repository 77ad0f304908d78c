"""The multi-armed bandit of the paper's section 5.1."""

import numpy as np

from lit_mogrpo.control.environment import Environment, Transition, numbered
from lit_mogrpo.errors import checked_seed, require
from lit_mogrpo.steering import is_number

MAX_ARMS = 100_000
COUPLING = 0.1


class Bandit(Environment):
    """Each arm has a mean `mu`, drawn from N(0, 1) by `seed`. An episode is one pull, which pays

    R1 ~ N(mu, std[0]^2),  R2 ~ N(mu, std[1]^2) - 0.1 R1,  R3 ~ N(mu, std[2]^2).
    """

    reward_names = numbered(3)
    observation_size = max_steps = 1

    def __init__(self, arms: int = 50, std: tuple[float, ...] = (10.0, 1.0, 0.1), seed: int = 0) -> None:
        require(
            type(arms) is int and 2 <= arms <= MAX_ARMS,
            f"env.arms must be a whole number from 2 to {MAX_ARMS}, not {arms!r}.",
        )
        require(
            isinstance(std, list | tuple) and len(std) == 3 and all(is_number(s) and s >= 0 for s in std),
            f"env.std must list three numbers of at least 0, not {std!r}.",
        )
        mixing = np.eye(3)
        mixing[0, 1] = -COUPLING
        self.actions, self.seed = arms, checked_seed(seed, "env.seed")
        self.payouts = np.random.default_rng(seed).standard_normal((arms, 1)) * mixing.sum(0)
        """[arms, K], the expected rewards."""
        self.noise = np.diag(std) @ mixing

    @property
    def name(self) -> str:
        return f"env=bandit env.arms={self.actions} env.seed={self.seed}"

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        return np.ones((len(seeds), 1), np.float32)

    def step(self, episodes: np.ndarray, actions: np.ndarray) -> Transition:
        over = np.ones(len(episodes), bool)
        return Transition(self.reset(episodes), self.payouts[actions], over, ~over)

    def true_front(self) -> np.ndarray:
        return self.payouts[[self.payouts.sum(1).argmax()]]
