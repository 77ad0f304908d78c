"""The callback that says what is wanted of the objectives."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from lit_mogrpo.callbacks.advantage import Advantage
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import require
from lit_mogrpo.steering import LEVELS, Steering, check_names, is_number
from lit_mogrpo.types import BASE, Batch, Floors, Spec


def reward_names(callback: Callback, module: LightningModule) -> tuple[str, ...]:
    """The module's, which `callback` cannot do without."""
    names = tuple(getattr(module, "reward_names", ()))
    require(
        names,
        f"{type(callback).__name__} knows rewards by name: give {type(module).__name__} "
        "a `reward_names` attribute.",
    )
    return names


class SpecSampler(Callback, ABC):
    """Puts a `Spec` in `batch["spec"]` before each training step. A subclass implements `sample`.

    The module needs a `reward_names` attribute, in the order of the K axis. A batch must be a dict whose
    first value has one entry per group. If the module's `sees_weights` is true, validation batches get a
    spec too.

    Args:
        floors: For some rewards, the mean to stay at or above: a number, or "base".
        template: Renders each group's weights into `batch["prompt"]`, giving `spec.prompts`. Validation
            batches then get a spec too. See `Steering` for it, `profiles`, `wording` and `levels`.
    """

    names: tuple[str, ...]
    steering: Steering
    floors: Floors = MappingProxyType({})
    varies_by_group = True
    """Whether a step's groups can get different weights, which a policy can then learn to tell apart."""
    _steering_options: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        *,
        floors: Floors | None = None,
        template: str | None = None,
        profiles: Mapping[str, Mapping[str, float]] | None = None,
        wording: Mapping[str, str] | None = None,
        levels: Sequence[str] | None = None,
    ) -> None:
        require(
            floors is None or isinstance(floors, Mapping),
            f"spec.floors must map reward names to floors, as in {{chrf: base, flesch: 70}}, not {floors!r}.",
        )
        self.floors = {name: floor for name, floor in (floors or {}).items() if floor is not None}
        for name, floor in self.floors.items():
            require(
                floor == BASE or is_number(floor),
                f"spec.floors: the floor for {name!r} must be a number or {BASE}, not {floor!r}.",
            )
        self._steering_options = {
            "template": template,
            "profiles": profiles or {},
            "wording": wording or {},
            "levels": LEVELS if levels is None else levels,
        }

    @abstractmethod
    def sample(self, step: int, groups: int) -> Spec:
        """The spec for a batch of `groups` groups, after `step` steps. Each rank takes its own rows of it."""

    def bind(self, names: Sequence[str]) -> None:
        """Take the rewards' names, and refuse a spec that does not fit them. `setup` calls it."""
        self.names = tuple(names)
        check_names(self.floors, self.names, "spec.floors")
        self.steering = Steering(self.names, **self._steering_options)

    @staticmethod
    def find(trainer: Trainer) -> "SpecSampler | None":
        """The one SpecSampler among the trainer's callbacks, if there is any."""
        found = [c for c in trainer.callbacks if isinstance(c, SpecSampler)]  # type: ignore[attr-defined]
        require(len(found) <= 1, f"The trainer has {len(found)} SpecSampler callbacks: keep one.")
        return found[0] if found else None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        names = reward_names(self, pl_module)
        self.find(trainer)
        self.bind(names)
        if self.floors:
            Advantage.find(trainer).check_floors()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._put(trainer, batch, trainer.global_step)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if self.steering.template is not None or getattr(pl_module, "sees_weights", False):
            self._put(trainer, batch, self.held_out_step(batch_idx))

    def held_out_step(self, batch_idx: int) -> int:
        """Whose spec a validation batch gets. It is the same every time, so that validations compare."""
        return batch_idx

    def for_batch(self, batch: Batch, step: int, ranks: Ranks) -> Spec:
        """This rank's rows of the spec."""
        positions = ranks.positions(len(next(iter(batch.values()))))
        spec = self.sample(step, max(ranks.gather(max(positions, default=-1) + 1)))
        return dataclasses.replace(spec, weights=spec.weights[list(positions)])

    def spec_of(self, rows: Sequence[Sequence[float]]) -> Spec:
        return Spec(self.names, torch.tensor(rows, dtype=torch.float64).view(-1, len(self.names)))

    def _put(self, trainer: Trainer, batch: Any, step: int) -> None:
        require(
            isinstance(batch, MutableMapping),
            f"{type(self).__name__} adds the spec to the batch, which must be a dict, "
            f"not a {type(batch).__name__}.",
        )
        spec = self.for_batch(batch, step, Ranks(trainer))
        spec.floors = dict(self.floors or spec.floors)
        if self.steering.template is not None:
            require("prompt" in batch, "spec.template needs a `prompt` in the batch.")
            spec.prompts = [
                self.steering.render(prompt, dict(zip(self.names, row, strict=True)))
                for prompt, row in zip(batch["prompt"], spec.weights.tolist(), strict=True)
            ]
        batch["spec"] = spec
