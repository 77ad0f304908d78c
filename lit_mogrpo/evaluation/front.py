"""The Pareto front of a sweep over specs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_mogrpo.errors import require
from lit_mogrpo.evaluation.bootstrap import interval, resampled_means
from lit_mogrpo.steering import check_names, is_number
from lit_mogrpo.wording import number

MOST_ROWS = 40


def hypervolume(points: Any, reference: Sequence[float]) -> float:
    """The volume between `reference[K]` and `points[N, K]`, where higher is better."""
    import moocore

    return float(moocore.hypervolume(points, ref=list(reference), maximise=True)) if len(points) else 0.0


def check_reference(reference: Any, names: Sequence[str]) -> None:
    if reference is not None:
        require(
            isinstance(reference, Mapping) and all(map(is_number, reference.values())),
            f"sweep.reference must map reward names to numbers, as in {{flesch: 0}}, not {reference!r}.",
        )
        check_names(reference, names, "sweep.reference")


@dataclass
class Front:
    points: list[dict[str, Any]]
    """For each spec: `name`, `weights` (shares), `scores`, `intervals` and `dominated`."""
    reference: dict[str, float]
    hypervolume: float
    hypervolume_interval: list[float] | None
    follows: dict[str, float | None]
    """For each reward, the rank correlation over specs between its share of the weights and its mean."""
    true_points: list[list[float]] | None = None
    """The true front, where it is known."""
    true_hypervolume: float | None = None

    @classmethod
    def of(
        cls,
        rewards: Tensor,
        specs: Mapping[str, Mapping[str, float]],
        reference: Mapping[str, float],
        true: np.ndarray | None = None,
    ) -> "Front":
        """From `rewards[prompts, specs, samples, K]`, whose last axis is in the order of `reference`."""
        import moocore
        from torchmetrics.functional import spearman_corrcoef

        names, corner = list(reference), list(reference.values())

        def placed(means: Tensor) -> Any:
            # Without a score, a point is no better than the reference.
            return torch.where(means.isfinite(), means, means.new_tensor(corner)).numpy()

        values = rewards.permute(0, 2, 1, 3)
        means = values.nanmean((0, 1))
        kept = moocore.is_nondominated(placed(means), maximise=True, keep_weakly=True)
        resampled, scored = resampled_means(values), (~values.isnan()).any(1).sum(0)
        points = [
            {
                "name": label,
                "weights": dict(weights),
                "scores": {n: float(means[s, k]) if scored[s, k] else None for k, n in enumerate(names)},
                "intervals": {
                    n: interval(resampled[:, s, k]) if scored[s, k] > 1 else None for k, n in enumerate(names)
                },
                "dominated": not kept[s],
            }
            for s, (label, weights) in enumerate(specs.items())
        ]
        follows = {}
        for k, name in enumerate(names):
            asked = means.new_tensor([round(weights.get(name, 0), 9) for weights in specs.values()])
            varies = asked.max() > asked.min() and means[:, k].max() > means[:, k].min()
            follows[name] = round(float(spearman_corrcoef(means[:, k], asked)), 4) if varies else None
        # Where nothing is left to chance, all draws are the same.
        draws, counts = resampled.nan_to_num(-torch.inf).unique(dim=0, return_counts=True)
        volumes = means.new_tensor([hypervolume(placed(drawn), corner) for drawn in draws])
        bounds = interval(volumes.repeat_interleave(counts)) if len(values) > 1 else None
        front = cls(points, dict(reference), hypervolume(placed(means), corner), bounds, follows)
        if true is not None:
            front.true_points, front.true_hypervolume = true.tolist(), hypervolume(true, corner)
        return front

    def report(self) -> str:
        width = max(len("Spec"), *(len(point["name"]) for point in self.points))
        columns = {name: max(10, len(name)) for name in self.reference}

        def row(label: str, values: Mapping[str, Any], shown: Callable[[Any], str] = number) -> str:
            cells = (f"{shown(values[name]):>{size}}" for name, size in columns.items())
            return " ".join([f"{label:<{width}}", *cells])

        if len(self.points) > MOST_ROWS:
            kept = {tuple(point["scores"].values()) for point in self.points if not point["dominated"]}
            lines = [f"{len(self.points)} specs reach {len(kept)} points that none of them dominates."]
        else:
            lines = [row("Spec", {name: name for name in columns}, str)]
            lines += [row(p["name"], p["scores"]) + "  dominated" * p["dominated"] for p in self.points]
        bounds = " ({:.4g} to {:.4g})".format(*self.hypervolume_interval) if self.hypervolume_interval else ""
        lines.append(f"\nHypervolume {self.hypervolume:.4g}{bounds}, above {_listed(self.reference)}")
        if self.true_hypervolume:
            share = self.hypervolume / self.true_hypervolume
            lines.append(f"That is {share:.1%} of the true front's {self.true_hypervolume:.4g}.")
        lines.append(f"Rank correlation of outcome with weight: {_listed(self.follows)}")
        return "\n".join(lines)


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in values.items())
