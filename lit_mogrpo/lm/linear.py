"""Faster linear layers for the few rows of a decoding step on CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn


@contextmanager
def prepacked_linears(model: nn.Module) -> Iterator[None]:
    """Within the block, run `model`'s linear layers on copies of their weights laid out for oneDNN.

    A plain matrix product lays its weights out anew on every call, which costs more than the arithmetic
    when there are few rows. The copies carry no gradient and do not follow updates.
    """
    usable = torch.backends.mkldnn.is_available() and not torch.is_autocast_enabled("cpu")
    linears = [
        module
        for module in model.modules()
        if usable
        and type(module) is nn.Linear
        and "forward" not in vars(module)
        and (module.weight.device.type, module.weight.dtype) == ("cpu", torch.float32)
    ]
    try:
        for linear in linears:
            packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 32)
            vars(linear)["forward"] = partial(_linear, packed, linear.bias)
        yield
    finally:
        for linear in linears:
            vars(linear).pop("forward", None)


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")
