"""The ways to choose a group's weights. Keyword arguments that a class does not name are `SpecSampler`'s."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from lightning import LightningModule, Trainer

from lit_mogrpo.callbacks.spec import SpecSampler
from lit_mogrpo.distributed import Ranks
from lit_mogrpo.errors import InputError, checked_seed, require
from lit_mogrpo.steering import Wanted, check_weights, weight_row
from lit_mogrpo.types import Batch, Spec
from lit_mogrpo.wording import find_column

_DRAWS = 3
"""Keeps these random numbers apart from those of rollouts and of the data's order."""


class FixedSpec(SpecSampler):
    """The same weights, or profile, for every group and step. A reward that is not named has weight 1."""

    varies_by_group = False

    def __init__(self, weights: Wanted | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.weights = {} if weights is None else weights
        if not (isinstance(self.weights, str) and options.get("profiles")):
            check_weights(self.weights, "spec.weights")

    def bind(self, names: Sequence[str]) -> None:
        super().bind(names)
        self.sample(0, 1)
        require(
            self.weights or not self.steering.profiles,
            "spec=fixed gives every prompt the same weights. To train on all of spec.profiles, choose "
            "spec=profiles; for one, set spec.weights to its name.",
        )
        _refuse_idle_profiles(self, named=isinstance(self.weights, str))

    def sample(self, step: int, groups: int) -> Spec:
        return self.spec_of([self.steering.weights(self.weights, "spec.weights")] * groups)


class ScheduledSpec(SpecSampler):
    """Weights that change over steps. `schedule` maps a number of finished steps to weights or a profile.

    Between two entries the weights move in a straight line or, without `interpolate`, stay at the earlier.
    """

    varies_by_group = False

    def __init__(self, schedule: Mapping[int, Wanted], interpolate: bool = True, **options: Any) -> None:
        super().__init__(**options)
        require(
            isinstance(schedule, Mapping) and schedule and all(str(step).isdecimal() for step in schedule),
            "spec.schedule must map steps to weights, as in {0: {flesch: 1}, 100: {flesch: 3}}, "
            f"not {schedule!r}.",
        )
        require(type(interpolate) is bool, f"spec.interpolate must be true or false, not {interpolate!r}.")
        self.schedule = {int(step): schedule[step] for step in sorted(schedule, key=int)}
        self.interpolate = interpolate

    def bind(self, names: Sequence[str]) -> None:
        super().bind(names)
        self._rows = np.array(
            [self.steering.weights(wanted, f"spec.schedule.{step}") for step, wanted in self.schedule.items()]
        )
        _refuse_idle_profiles(self, named=any(isinstance(wanted, str) for wanted in self.schedule.values()))

    def sample(self, step: int, groups: int) -> Spec:
        if not self.interpolate:
            step = max((start for start in self.schedule if start <= step), default=0)
        return self.spec_of([[np.interp(step, list(self.schedule), k) for k in self._rows.T]] * groups)

    def held_out_step(self, batch_idx: int) -> int:
        return sys.maxsize


class DirichletSpec(SpecSampler):
    """Each group's weights from a Dirichlet distribution.

    `concentration` is a number, or one for each reward. 1 is uniform, and less favours single rewards.
    """

    def __init__(
        self, concentration: float | Mapping[str, float] = 1.0, seed: int = 0, **options: Any
    ) -> None:
        super().__init__(**options)
        self.concentration, self.seed = concentration, checked_seed(seed, "spec.seed")

    def bind(self, names: Sequence[str]) -> None:
        super().bind(names)
        given = self.concentration
        by_name = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
        self._alpha = weight_row(by_name, names, "spec.concentration")
        _refuse_idle_profiles(self, named=False)

    def sample(self, step: int, groups: int) -> Spec:
        generators = (np.random.default_rng([_DRAWS, self.seed, step, group]) for group in range(groups))
        return self.spec_of([generator.dirichlet(self._alpha).tolist() for generator in generators])


class ProfileSpec(SpecSampler):
    """Deals `profiles` out to the groups, like cards that are reshuffled once each has had its turn.

    Independent draws would leave a small batch leaning to one profile, and the whole policy with it.
    """

    def __init__(self, profiles: Mapping[str, Mapping[str, float]], seed: int = 0, **options: Any) -> None:
        require(profiles, "spec.profiles must name some weights, as in {simple: {chrf: 1, flesch: 3}}.")
        super().__init__(profiles=profiles, **options)
        self.seed = checked_seed(seed, "spec.seed")

    def sample(self, step: int, groups: int) -> Spec:
        names, rows = list(self.steering.profiles), []
        for turn in range(step * groups, (step + 1) * groups):
            deal, place = divmod(turn, len(names))
            order = np.random.default_rng([_DRAWS, self.seed, deal]).permutation(len(names))
            rows.append(self.steering.weights(names[order[place]]))
        return self.spec_of(rows)


class ColumnSpec(SpecSampler):
    """Each prompt's own trade-off, from a column: a profile's name, or weights as a dict or JSON text.

    An empty cell stands for `default`, and is refused without one.
    """

    def __init__(self, column: str = "tradeoff", default: Wanted | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.column, self.default = column, default

    def bind(self, names: Sequence[str]) -> None:
        super().bind(names)
        self._default = self.steering.weights({} if self.default is None else self.default, "spec.default")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        data = trainer.datamodule  # type: ignore[attr-defined]
        if hasattr(data, "train_rows"):
            column = self._among(data.columns)
            for row in data.train_rows + (data.val_rows if self.steering.template else []):
                self._weights(row.get(column), f" for {row['prompt']!r:.60}")

    def sample(self, step: int, groups: int) -> Spec:
        """The spec of empty cells."""
        return self.spec_of([self._default] * groups)

    def for_batch(self, batch: Batch, step: int, ranks: Ranks) -> Spec:
        def read() -> list[list[float]]:
            return [self._weights(cell) for cell in batch[self._among(list(batch))]]

        return self.spec_of(ranks.together(read)[ranks.rank])

    def _among(self, columns: Sequence[str]) -> str:
        """The column's name as the data spells it."""
        column = find_column(str(self.column), columns)
        require(column, f"spec.column is {self.column!r}, but the data's columns are {', '.join(columns)}.")
        return str(column)

    def _weights(self, cell: Any, whose: str = "") -> list[float]:
        where = f"The cell of {self.column!r}{whose}"
        cell = cell.strip() if isinstance(cell, str) else cell
        if cell is None or cell == "":
            require(self.default is not None, f"{where} is empty: fill it, or set spec.default.")
            return self._default
        if isinstance(cell, str) and cell.startswith("{"):
            try:
                cell = json.loads(cell)
            except ValueError as error:
                raise InputError(f'{where} is not JSON, as in {{"chrf": 2}}: {cell!r:.60}') from error
        return self.steering.weights(cell, where)


def _refuse_idle_profiles(sampler: SpecSampler, named: bool) -> None:
    require(
        named or sampler.steering.template or not sampler.steering.profiles,
        f"{type(sampler).__name__} makes no use of spec.profiles here: name one, or choose spec=profiles.",
    )
