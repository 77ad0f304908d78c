"""Linear layers on oneDNN. torch's own choice for float32 is MKL, which is slow on AMD's CPUs."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

MIN_WEIGHTS = 2**16
"""A smaller matrix does not repay the dearer call."""

_AVAILABLE = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def suits_onednn(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= MIN_WEIGHTS
        and _AVAILABLE
        and not torch.is_autocast_enabled("cpu")
    )


def project(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, without gradient. `weight` may be `prepacked`."""
    if weight.is_mkldnn or suits_onednn(weight):
        return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
    return F.linear(inputs, weight, bias)


def prepacked(weight: Tensor) -> Tensor:
    """For `project`, which otherwise lays the weight out on every call: with few rows, much of its time."""
    return (
        torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 32) if suits_onednn(weight) else weight
    )


def is_linear(module: nn.Module) -> bool:
    """Whether `module` does nothing but apply `matrix(module)` and its bias."""
    own = vars(module).get("forward")
    plain = type(module) is nn.Linear or _is_transposed(module)
    return plain and (own is None or getattr(own, "func", None) is _forward)


def _is_transposed(module: nn.Module) -> bool:
    """GPT-2's linear layer, known by name as transformers takes seconds to import."""
    return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")


def matrix(linear: Any) -> Tensor:
    """[outputs, inputs]"""
    return linear.weight.T if _is_transposed(linear) else linear.weight


def use_onednn(model: nn.Module) -> list[nn.Module]:
    """From now on, in the backward pass too, whenever a layer's weight suits it. Returns the layers."""
    layers = list(filter(is_linear, model.modules()))
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    return layers


def _forward(linear: Any, inputs: Tensor) -> Tensor:
    if suits_onednn(linear.weight) and inputs.numel():
        return _Linear.apply(inputs, matrix(linear), linear.bias)
    return type(linear).forward(linear, inputs)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return project(inputs, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        rows = grad.reshape(-1, len(weight))
        return (
            project(grad, weight.T) if of_inputs else None,
            project(rows.T, inputs.reshape(len(rows), -1).contiguous().T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
