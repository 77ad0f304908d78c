"""The Pareto front of a sweep over specs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lit_mogrpo.evaluation.bootstrap import interval, mean_and_interval, resampled_means


def hypervolume(points: Any, reference: Sequence[float]) -> float:
    """The volume between `reference[K]` and `points[N, K]`, where higher is better."""
    import moocore

    return float(moocore.hypervolume(points, ref=list(reference), maximise=True)) if len(points) else 0.0


@dataclass
class Front:
    points: list[dict[str, Any]]
    """For each spec: `name`, `weights` (shares), `scores`, `intervals` and `dominated`."""
    reference: dict[str, float]
    hypervolume: float
    hypervolume_interval: list[float] | None
    follows: dict[str, float | None]
    """For each reward, the rank correlation over specs between its share of the weights and its mean."""

    @classmethod
    def of(
        cls, rewards: Tensor, specs: Mapping[str, Mapping[str, float]], reference: Mapping[str, float]
    ) -> "Front":
        """From `rewards[prompts, specs, samples, K]`, whose last axis is in the order of `reference`."""
        import moocore
        from torchmetrics.functional import spearman_corrcoef

        names, corner = list(reference), list(reference.values())

        def placed(means: Tensor) -> Any:
            # Without a score, a point is no better than the reference.
            return torch.where(means.isnan(), means.new_tensor(corner), means).numpy()

        values = rewards.permute(0, 2, 1, 3)
        means = values.nanmean((0, 1))
        kept = moocore.is_nondominated(placed(means), maximise=True, keep_weakly=True)
        points = []
        for s, (label, weights) in enumerate(specs.items()):
            found = {name: mean_and_interval(values[:, :, s, k]) for k, name in enumerate(names)}
            points.append(
                {
                    "name": label,
                    "weights": dict(weights),
                    "scores": {name: mean for name, (mean, _) in found.items()},
                    "intervals": {name: bounds for name, (_, bounds) in found.items()},
                    "dominated": not kept[s],
                }
            )
        follows = {}
        for k, name in enumerate(names):
            asked = means.new_tensor([round(weights.get(name, 0), 9) for weights in specs.values()])
            varies = asked.max() > asked.min() and means[:, k].max() > means[:, k].min()
            follows[name] = round(float(spearman_corrcoef(means[:, k], asked)), 4) if varies else None
        volumes = [hypervolume(placed(drawn), corner) for drawn in resampled_means(values)]
        bounds = interval(means.new_tensor(volumes)) if len(values) > 1 else None
        return cls(points, dict(reference), hypervolume(placed(means), corner), bounds, follows)

    def report(self) -> str:
        width = max(len("Spec"), *(len(point["name"]) for point in self.points))
        columns = {name: max(10, len(name)) for name in self.reference}

        def row(label: str, values: Mapping[str, Any]) -> str:
            cells = (f"{_text(values[name]):>{size}}" for name, size in columns.items())
            return " ".join([f"{label:<{width}}", *cells])

        lines = [row("Spec", {name: name for name in columns})]
        lines += [row(p["name"], p["scores"]) + "  dominated" * p["dominated"] for p in self.points]
        bounds = " ({:.4g} to {:.4g})".format(*self.hypervolume_interval) if self.hypervolume_interval else ""
        lines.append(f"\nHypervolume {self.hypervolume:.4g}{bounds}, above {_listed(self.reference)}")
        lines.append(f"Rank correlation of outcome with weight: {_listed(self.follows)}")
        return "\n".join(lines)


def _text(value: Any) -> str:
    return "-" if value is None else value if isinstance(value, str) else f"{value:.4g}"


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {_text(value)}" for name, value in values.items())
