"""Saying when a reward is being sacrificed or ignored."""

import logging
from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from lit_mogrpo.callbacks.held_out import HeldOut, Step
from lit_mogrpo.functional import group_z_scores
from lit_mogrpo.functional.estimates import Estimate, estimate
from lit_mogrpo.types import BASE

log = logging.getLogger(__name__)

MIN_GROUPS, MAX_GROUPS = 8, 256
"""The latest third of the groups so far, within these bounds, is judged."""
JUDGED_AFTER = 1 / 64
"""New groups are judged once they are this share of all so far, or `MAX_GROUPS`."""
Z_TRAINING, Z_HELD_OUT, Z_RISE = 3.7, 2.5, 1.65
"""Training is tested again and again, so it takes more to count."""
TIE_RATE, MIN_TIES = 0.9, 16
LEAST_SAY, LEAST_CORRELATION, AS_ASKED = 0.1, 0.7, 1 - 1e-6
GIVEN_BACK = 0.25
"""A reward that rose at the very start may lose this share of the rise without being sacrificed."""

Found = Iterator[tuple[str, str, str]]
"""Kind, reward and message."""


class RewardMonitor(HeldOut):
    """Warns when an objective falls while another rises, is nearly always tied, or has no influence.

    The module needs `reward_names`. Its `training_step` returns `rewards` [B, G, K] and `advantages` [B, G]
    in a dict, as may its `validation_step`. An objective is a reward that the spec gives some weight.

    Args:
        stop: End training when an objective is being sacrificed or has no influence.
    """

    def __init__(self, stop: bool = False) -> None:
        super().__init__()
        self.stop = stop
        self.findings: list[dict[str, Any]] = []
        """Each has a `kind`, a `reward`, the `step` and a `message`."""
        self.groups = 0
        self.first = torch.empty(0)
        self.latest: dict[str, Tensor] = {}
        self.waiting: list[list[Tensor]] = []

    def trained(self, trainer: Trainer, step: Step) -> None:
        advantages = torch.zeros_like(step.rewards[..., 0]) if step.advantages is None else step.advantages
        if self.waiting and self.waiting[0][0].shape[1] != step.rewards.shape[1]:
            self._judge(trainer)
        # A module may write the next step's into the same tensors.
        self.waiting.append(
            [each.clone() for each in (step.rewards, advantages, step.weights, step.in_effect)]
        )
        if sum(len(rewards) for rewards, *_ in self.waiting) >= min(self.groups * JUDGED_AFTER, MAX_GROUPS):
            self._judge(trainer)

    def _judge(self, trainer: Trainer) -> None:
        waiting, self.waiting = self.waiting, []
        rewards, advantages, weights, in_effect = map(torch.cat, zip(*waiting, strict=True))
        z = torch.cat([group_z_scores(rewards), group_z_scores(advantages[..., None])], -1)
        new = {
            "means": rewards.double().nanmean(1),
            "products": z.mT @ z,
            "weights": weights.double(),
            "in_effect": in_effect.double() / in_effect.sum(-1, keepdim=True),
        }
        new = {key: torch.cat([self.latest.get(key, values[:0]), values]) for key, values in new.items()}
        if self.groups < MAX_GROUPS:
            self.first = new["means"][:MAX_GROUPS]
        self.latest = {key: values[-MAX_GROUPS:] for key, values in new.items()}
        self.groups += len(z)
        if self.groups < MIN_GROUPS:
            return

        size = min(max(self.groups // 3, MIN_GROUPS), MAX_GROUPS)
        means, products, weights = (self.latest[key][-size:] for key in ("means", "products", "weights"))
        asked = weights.mean(0)
        self._report(trainer, self._tied(_varies(self.latest["products"][-max(size, MIN_TIES) :]), asked))
        # Among rewards that all but determine each other, a regression would deal out the say at random.
        if not _is_as_asked(products, in_effect := self.latest["in_effect"][-size:]):
            self._report(trainer, self._powerless(products, in_effect.mean(0)))
        if self.groups >= 2 * size:
            start, now = estimate(self.first[:size]), estimate(means)
            kept = now.minus(estimate(self.first[:MIN_GROUPS]))
            fall = start.mean - now.mean
            asked = asked * ~(kept.above_zero(Z_RISE) & (fall < GIVEN_BACK * (kept.mean + fall)))
            self._report(
                trainer, self._sacrificed("sacrificed", now.minus(start), start.mean, asked, "in training")
            )

    def compared(self, trainer: Trainer, pl_module: LightningModule, now: Tensor, start: Tensor) -> None:
        # Each validation gives the verdict on the model as it then is.
        self.findings = [finding for finding in self.findings if not finding["kind"].startswith("held_out")]
        change, level = estimate(now - start), start.nanmean(0)
        self._report(
            trainer, self._sacrificed("held_out_loss", change, level, self.asked, "on held-out prompts")
        )
        self._report(trainer, self._missed_floors(now, start))

    def _sacrificed(self, kind: str, change: Estimate, start: Tensor, asked: Tensor, where: str) -> Found:
        fell = change.below_zero(Z_TRAINING if kind == "sacrificed" else Z_HELD_OUT) & (asked > 0)
        rose = change.above_zero(Z_RISE)

        def moved(k: int) -> str:
            return f"from {start[k]:.3g} to {start[k] + change.mean[k]:.3g}"

        others = " and ".join(f"{self.names[k]} rose {moved(k)}" for k in _where(rose))
        for k in _where(fell & rose.any()):
            name = self.names[k]
            message = f"{name} is being sacrificed: {where} it fell {moved(k)}, while {others}."
            if name not in self.floors:
                yield kind, name, f"{message} Under MO-GRPO, 'spec.floors={{{name}:{BASE}}}' keeps it."
            elif self.floors[name] == BASE:  # A number says how far the reward may fall.
                yield kind, name, message

    def _missed_floors(self, now: Tensor, start: Tensor) -> Found:
        for name, margin in self.above_floors(now, start).items():
            if margin.below_zero(Z_HELD_OUT):
                level = now[:, self.names.index(name)].nanmean()
                yield (
                    "held_out_floor",
                    name,
                    f"{name} is below its floor: {level:.3g} on held-out prompts, against "
                    f"{level - margin.mean:.3g}.",
                )

    def _tied(self, varies: Tensor, asked: Tensor) -> Found:
        rates = (~varies).double().mean(0)
        for k in _where((rates >= TIE_RATE) & (asked > 0) & (len(varies) >= MIN_TIES)):
            yield (
                "tied",
                self.names[k],
                f"{self.names[k]} is nearly always tied: in {rates[k]:.0%} of the last {len(varies)} groups "
                "it told no two samples apart, so it teaches next to nothing.",
            )

    def _powerless(self, by_group: Tensor, asked: Tensor) -> Found:
        """A reward's say is its coefficient when the advantage is regressed on the z-scores."""
        products = by_group.sum(0)
        among, with_advantage, total = products[:-1, :-1], products[:-1, -1], products[-1, -1]
        say = (torch.linalg.pinv(among, rtol=1e-6, hermitian=True) @ with_advantage).clamp(min=0)
        correlation = (with_advantage / (among.diagonal() * total).sqrt()).nan_to_num()
        top = int(say.argmax())
        # Without a say of its own, a reward is still served if it agrees with those that have one.
        unheard = (say / say[top] < LEAST_SAY * asked / asked.max()) & (
            correlation < LEAST_CORRELATION * correlation[top]
        )
        varies = _varies(by_group).sum(0) >= MIN_GROUPS
        for k in _where(unheard & varies):
            yield (
                "no_influence",
                self.names[k],
                f"{self.names[k]} has no influence: it has {say[k] / say.sum():.0%} of the say in which "
                f"samples are reinforced, and {self.names[top]} has {say[top] / say.sum():.0%}. "
                "advantage=mo_grpo and balanced give rewards their say whatever their scales.",
            )

    def _report(self, trainer: Trainer, found: Found) -> None:
        for kind, reward, message in found:
            if any((known["kind"], known["reward"]) == (kind, reward) for known in self.findings):
                continue
            stops = self.stop and kind not in ("tied", "held_out_floor") and trainer.state.fn == "fit"
            message += " Training stops here." if stops else ""
            self.findings.append(
                {"kind": kind, "reward": reward, "step": trainer.global_step, "message": message}
            )
            trainer.should_stop |= stops
            if trainer.is_global_zero:
                log.warning("\nStep %d: %s", trainer.global_step, message)

    def state_dict(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in ("findings", "groups", "first", "latest", "waiting")}
        return super().state_dict() | own


def _where(mask: Tensor) -> list[int]:
    return mask.nonzero()[:, 0].tolist()


def _varies(products: Tensor) -> Tensor:
    """[groups, K], from each group's products of the z-scores and the advantage."""
    return products.diagonal(dim1=1, dim2=2)[:, :-1] > 0


def _is_as_asked(products: Tensor, weights: Tensor) -> bool:
    """Whether the advantages are, up to rounding, the sums of the z-scores under each group's `weights`."""
    shared = (weights * products[:, :-1, -1]).sum(-1)
    own = torch.einsum("bj,bjk,bk->b", weights, products[:, :-1, :-1], weights).clamp(min=0)
    return bool(shared.sum() > AS_ASKED * (own * products[:, -1, -1]).sqrt().sum())
