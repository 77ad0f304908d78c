"""The processes of a run: how work is dealt out to them, and how it comes back together."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lightning import Trainer
from torch import Tensor

from lit_mogrpo.errors import InputError, RewardError
from lit_mogrpo.types import Rollout, Scores, Spec

T = TypeVar("T")
RolloutT = TypeVar("RolloutT", bound=Rollout)


class Ranks:
    """Every method but `positions` and `share` is a collective, which all ranks must call."""

    def __init__(self, trainer: Trainer) -> None:
        self.rank, self.size, self.device = (
            trainer.global_rank,
            trainer.world_size,
            trainer.strategy.root_device,
        )
        self._whole = getattr(trainer.lightning_module, "shares_whole_batch", False)

    def positions(self, groups: int) -> range:
        """Where this rank's `groups` groups lie in the whole batch, which is dealt out like cards."""
        return range(self.rank, groups * self.size, self.size)

    def share(self, mask: Tensor) -> Tensor:
        """This rank's part of `mask[B, G, T]`: whole sequences in a row, with its share of the steps."""
        if self.size == 1:
            return mask
        lengths = mask.sum(-1).flatten()
        owners = (2 * lengths.cumsum(0) - lengths) * self.size // (2 * lengths.sum()).clamp(min=1)
        return mask & (owners == self.rank).view(*mask.shape[:2], 1)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def all_groups(self, values: Tensor) -> Tensor:
        """For a callback: `values[B, ...]` over the whole batch, unless the module has seen to that."""
        if self.size == 1 or self._whole:
            return values
        parts = self.gather(values.cpu())
        return torch.cat(parts)[self._order([len(part) for part in parts])].to(values.device)

    def together(self, work: Callable[[], T]) -> list[T]:
        """Each rank's result of `work`. If it raises an error of ours on any rank, it does so on all."""
        try:
            outcome = work()
        except (InputError, RewardError) as error:
            self.gather(error)
            raise
        outcomes = self.gather(outcome)
        for rank, other in enumerate(outcomes):
            if isinstance(other, InputError | RewardError):
                raise type(other)(f"{other} [on rank {rank}]")
        return outcomes

    def whole_batch(
        self, work: Callable[[], tuple[RolloutT, Scores, Spec | None] | None]
    ) -> tuple[RolloutT, Scores, Spec | None]:
        """What `work` gives for each rank's groups, or None for no groups, as one process would have it.

        A rollout is tiny beside a gradient. With all of it on every rank, advantages, normalisers and
        metrics need no reductions of their own.
        """
        if self.size == 1:
            return work()  # type: ignore[return-value]
        parts = self.together(lambda: (done := work()) and [_moved(part, "cpu") for part in done])
        order = self._order([len(part[0].lengths) if part else 0 for part in parts])
        rollouts, scores, specs = zip(*filter(None, parts), strict=True)
        joined = _join(rollouts, order), _join_scores(scores, order), specs[0] and _join(specs, order)
        return tuple(_moved(part, self.device) for part in joined)

    def _order(self, counts: list[int]) -> list[int]:
        """Puts the ranks' groups, laid end to end, back as they were dealt."""
        places = [index * self.size + rank for rank, count in enumerate(counts) for index in range(count)]
        return sorted(range(len(places)), key=places.__getitem__)


def _moved(record: Any, device: torch.device | str) -> Any:
    tensors = {k: v.to(device) for k, v in vars(record).items() if isinstance(v, Tensor)} if record else {}
    return record and dataclasses.replace(record, **tensors)


def _join(records: Sequence[Any], order: list[int]) -> Any:
    """Tensors and lists have an entry for each group. Other fields are the same on all ranks."""
    fields: dict[str, Any] = {}
    for name, first in vars(records[0]).items():
        values = [getattr(record, name) for record in records]
        if isinstance(first, Tensor):
            fields[name] = torch.cat(values)[order]
        elif isinstance(first, list):
            entries = [entry for value in values for entry in value]
            fields[name] = [entries[index] for index in order]
    return dataclasses.replace(records[0], **fields)


def _join_scores(parts: Sequence[Scores], order: list[int]) -> Scores:
    scores = _join(parts, order)
    size = scores.rewards.shape[1]
    scores.metrics, scores.extras = {}, {}
    for name in dict.fromkeys(name for part in parts for name in part.metrics):
        logged = [(part.metrics[name], len(part.rewards)) for part in parts if name in part.metrics]
        scores.metrics[name] = sum(value * groups for value, groups in logged) / sum(n for _, n in logged)
    for name in dict.fromkeys(name for part in parts for name in part.extras):
        cells = [cell for part in parts for cell in part.extras.get(name, [None] * len(part.rewards) * size)]
        scores.extras[name] = [cells[group * size + sample] for group in order for sample in range(size)]
    return scores
