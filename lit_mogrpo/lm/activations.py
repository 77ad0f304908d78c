"""Holding fewer activations for the backward pass, by computing the cheap ones again."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

Recipe = Callable[[], Tensor]


def forgetting() -> AbstractContextManager[Any]:
    """Within it, autograd keeps the recipe of a `cheap` tensor in place of the tensor."""
    return torch.autograd.graph.saved_tensors_hooks(_recipe, lambda recipe: recipe())


def cheap(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, which is quicker to compute again than it is worth holding."""
    result = function(*inputs)
    if result.requires_grad:
        recipes, dtype = [_recipe(tensor) for tensor in inputs], result.dtype

        @torch.no_grad()
        def recipe() -> Tensor:
            return function(*(make() for make in recipes)).to(dtype)

        vars(_whole(result))["recipe"] = recipe
    return result


def _whole(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _recipe(tensor: Tensor) -> Recipe:
    if recipe := vars(_whole(tensor)).get("recipe"):
        view = tensor.shape, tensor.stride(), tensor.storage_offset()
        return lambda: recipe().as_strided(*view)
    # A result that held itself would never be freed, and ZeRO-3 swaps the data under a parameter.
    kept = tensor if tensor.is_leaf else tensor.detach()
    return lambda: kept
