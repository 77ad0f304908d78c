"""The policy of a control task, and its folder."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lit_mogrpo.control.environment import Environment
from lit_mogrpo.errors import loading, require
from lit_mogrpo.files import read_stored, write_json
from lit_mogrpo.options import PolicyOptions
from lit_mogrpo.run_folder import POLICY

WEIGHTS, FORMAT = "policy.safetensors", 1


class ControlPolicy(nn.Module):
    """A multi-layer perceptron from observations to the logits of the actions.

    Args:
        steered_by: The rewards whose weights it sees too, and so can be asked for a trade-off by.
    """

    trained_in = ""
    """Of a policy that was loaded, the `name` of its environment."""

    def __init__(
        self, observation_size: int, actions: int, hidden: Sequence[int], steered_by: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.observation_size, self.actions = observation_size, actions
        self.hidden, self.steered_by = list(hidden), list(steered_by)
        sizes = [observation_size + len(steered_by), *hidden, actions]
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, itertools.pairwise(sizes)))

    def forward(self, observations: Tensor, weights: Tensor | None = None) -> Tensor:
        """[N, actions] in float32, from `observations[N, D]` and, if it is steered, `weights[N, K]`."""
        *hidden, last = self.layers
        values = observations
        if self.steered_by:
            require(weights is not None, f"This policy needs weights for {', '.join(self.steered_by)}.")
            assert weights is not None
            # 0 for equal weights, and as large as an observation's values for any number of rewards.
            shares = weights / weights.sum(-1, keepdim=True) * len(self.steered_by) - 1
            values = torch.cat([values, shares.to(values)], -1)
        values = values.to(cast(nn.Linear, last).weight.dtype)
        for layer in hidden:
            values = layer(values).tanh()
        return last(values).float()

    @classmethod
    def new(cls, env: Environment, hidden: Sequence[int], steered: bool, seed: int) -> "ControlPolicy":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(env.observation_size, env.actions, hidden, env.reward_names if steered else ())

    @classmethod
    def of(cls, options: PolicyOptions, env: Environment, steered: bool, seed: int) -> "ControlPolicy":
        """The saved policy that `options` names, or else a new one."""
        name = options.name
        return cls.new(env, options.hidden, steered, seed) if name is None else cls.load(name, env)

    @classmethod
    def load(cls, folder: str | Path, env: Environment | None = None) -> "ControlPolicy":
        """From a run's `model/`. With `env`, refuse a policy that cannot act in it."""
        path = Path(folder).expanduser()
        require((path / POLICY).is_file(), f"{folder} has no {POLICY}: name the model/ of a control run.")
        with loading(str(folder)):
            stored = read_stored(path / POLICY, FORMAT)
            trained_in = stored.pop("trained_in")
            policy = cls(**stored)
            policy.trained_in = trained_in
            policy.load_state_dict(load_file(path / WEIGHTS))
        if env is not None:
            own, needed = ((each.observation_size, each.actions) for each in (policy, env))
            require(own == needed, f"{folder} has (inputs, actions) {own}, and the environment {needed}.")
            require(
                policy.steered_by in ([], list(env.reward_names)),
                f"{folder} is steered by {policy.steered_by}, but the rewards are {list(env.reward_names)}.",
            )
        return policy

    def save(self, folder: Path, state: dict[str, Any], trained_in: str) -> None:
        shape = {key: getattr(self, key) for key in ("observation_size", "actions", "hidden", "steered_by")}
        write_json(folder / POLICY, {"format_version": FORMAT, **shape, "trained_in": trained_in})
        save_file({name: tensor.detach().cpu().clone() for name, tensor in state.items()}, folder / WEIGHTS)
