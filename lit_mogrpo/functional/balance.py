"""Weights on the z-scores that give correlated rewards the same say."""

import torch
from torch import Tensor

RIDGE = 1e-5
"""Makes the solution unique, as duplicates then share evenly, and finite for opposed rewards."""


def z_products(z: Tensor) -> Tensor:
    """[B, G, K] z-scores -> [K, K], their products summed over all samples. Sums of these pool batches."""
    return torch.einsum("bgk,bgl->kl", z, z)


def pooled_correlation(products: Tensor) -> Tensor:
    """[K, K] from `z_products`. A reward that never varied is correlated with none."""
    norms = products.diagonal().sqrt()
    return (products / norms / norms[:, None]).nan_to_num(0, 0, 0).clamp(-1, 1).fill_diagonal_(1)


def equalising_weights(correlation: Tensor) -> Tensor:
    """[K] >= 0, whose sum of z-scores has the greatest smallest correlation with any of them.

    That sum is the minimum-norm point of the z-scores' convex hull. Up to scale, its weights minimise
    `x C x / 2 - sum(x)` over `x >= 0`, which Murty's pivoting solves in finitely many steps.
    """
    count = len(correlation)
    matrix = ((1 - RIDGE) * correlation).fill_diagonal_(1)
    if torch.linalg.cholesky_ex(matrix).info:
        raise ValueError("correlation must be positive semi-definite.")
    free = torch.ones(count, dtype=torch.bool)
    while True:
        x = matrix.new_zeros(count)
        x[free] = torch.linalg.solve(matrix[free][:, free], matrix.new_ones(int(free.sum())))
        wrong = (torch.where(free, x, matrix @ x - 1) < -1e-9).nonzero()
        if not len(wrong):
            return x.clamp(min=0)
        free[wrong[0]] = ~free[wrong[0]]


def balanced_weights(correlation: Tensor, weights: Tensor) -> Tensor:
    """`weights[B, K]` -> what to multiply the z-scores by, for a sum that varies as much as MO-GRPO's.

    The weights are cut into layers: (3, 1, 1) is once all three rewards and twice the first alone. Each layer
    is equalised by itself. So more weight always counts, and without correlation nothing changes.
    """
    solved: dict[tuple[bool, ...], Tensor] = {}
    result = torch.zeros_like(weights)
    for row, own in zip(result, weights, strict=True):
        below = 0.0
        for level in own[own > 0].unique().tolist():
            layer = own >= level
            if (key := tuple(layer.tolist())) not in solved:
                solved[key] = equalising_weights(correlation[layer][:, layer])
            # A layer gives a reward one share at most, and duplicates one between them.
            largest = solved[key].max()
            row[layer] += (level - below) * solved[key] / (largest.clamp(min=1) if below else largest)
            below = level

    def spread(w: Tensor) -> Tensor:
        # The ridge keeps the ratio at 1 where opposed rewards leave neither sum any spread.
        return ((w @ correlation * w).sum(-1).clamp(min=0) + RIDGE**3 * w.square().sum(-1)).sqrt()

    same = torch.isclose(result, weights, rtol=1e-9, atol=0).all(-1)
    scale = torch.where(same, 1, spread(weights) / spread(result)) / weights.norm(dim=-1)
    return torch.where(same[:, None], weights, result) * scale[:, None]
