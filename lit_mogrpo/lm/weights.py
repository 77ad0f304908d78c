"""The linear layers as decoding wants them, which reads every weight for a few rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from lit_mogrpo.linear import is_linear, matrix, prepacked, project, suits_onednn
from lit_mogrpo.lm.adapters import is_plain_lora, lora_factors
from lit_mogrpo.lm.memory import release_freed_memory

_SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""Layers that are given the same input."""

_ONLY_CALLED = {"o_proj", "down_proj", *(name for names in _SIBLINGS for name in names)}
"""No causal model reads the values of these layers' weights, other than by calling them."""


@contextmanager
def decoding_weights(model: nn.Module, join: bool = False, lasting: bool = False) -> Iterator[None]:
    """Within the block, `model` only decodes: its linear layers run on copies, which follow no update.

    A copy is made where it can be prepacked, or rounded once for autocast. Siblings are then joined; with
    `join`, they are even if that is the only gain. Entering the block again costs nothing.
    If it is `lasting`, the room of the weights that were moved goes back to the system.
    """
    with torch.inference_mode(False), ExitStack() as stack:
        for layers in _worth_copying(model, join):
            with torch.no_grad():
                joint = _Joint(list(layers.values()))
            for index, layer in enumerate(layers.values()):
                stack.enter_context(_calling(layer, joint, index))
            # A trained weight's copy takes the room of its gradient. A frozen one would be held twice.
            weights = [_base(layer).weight for layer in layers.values()]
            if layers.keys() <= _ONLY_CALLED and all(map(joint.can_restore, weights)):
                stack.callback(joint.restore, weights)
                for weight in weights:
                    weight.data = weight.new_empty(0)
                if lasting:
                    release_freed_memory(weights[0].device)
        yield


class _Joint:
    """One matrix product in place of several layers, and two thin ones in place of their LoRAs.

    A LoRA is not added to its base, where bfloat16 would round most of it away.
    """

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        bases = [_base(layer) for layer in layers]
        dtype = _run_in(bases[0].weight)
        self.sizes = [len(matrix(base)) for base in bases]
        self.weight = prepacked(_cat([matrix(base) for base in bases], dtype))
        self.bias = None if bases[0].bias is None else _cat([base.bias for base in bases], dtype)
        downs, ups = zip(*map(_lora, layers), strict=True)
        self.lora = (
            (_cat(downs, dtype).T, torch.block_diag(*ups).to(dtype).T) if any(map(len, downs)) else None
        )
        self._inputs: Tensor | None = None
        self._waiting: dict[int, Tensor] = {}

    def forward(self, index: int, inputs: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return self._apply(inputs)
        if index not in self._waiting or inputs is not self._inputs:
            self._waiting = dict(enumerate(self._apply(inputs).split_with_sizes(self.sizes, -1)))
        output = self._waiting.pop(index)
        self._inputs = inputs if self._waiting else None
        return output

    def _apply(self, inputs: Tensor) -> Tensor:
        outputs = project(inputs, self.weight, self.bias)
        if self.lora is not None:
            down, up = self.lora
            outputs.view(-1, up.shape[1]).addmm_(inputs.reshape(-1, down.shape[0]) @ down, up)
        return outputs

    def can_restore(self, weight: Tensor) -> bool:
        return not weight.requires_grad and weight.dtype == self.weight.dtype

    def restore(self, weights: Sequence[Tensor]) -> None:
        for weight, part in zip(weights, self.weight.to_dense().split_with_sizes(self.sizes), strict=True):
            weight.data = part.clone() if len(weights) > 1 else part


@contextmanager
def _calling(layer: nn.Module, joint: _Joint, index: int) -> Iterator[None]:
    own = {name: value for name, value in vars(layer).items() if name == "forward"}
    # torch.compile would start over for each new function, but not for new tensors behind the same one.
    vars(layer).update(forward=MethodType(_through_joint, layer), joint=(joint, index))
    try:
        yield
    finally:
        del layer.forward, layer.joint
        vars(layer).update(own)


def _through_joint(layer: Any, inputs: Tensor) -> Tensor:
    joint, index = layer.joint
    return joint.forward(index, inputs)


def _worth_copying(parent: nn.Module, join: bool) -> Iterator[dict[str, nn.Module]]:
    """Layers by name, each alone or with its siblings."""
    layers = {}
    for name, child in parent.named_children():
        if "joint" in vars(child):
            continue
        if is_linear(_base(child)) and (_base(child) is child or is_plain_lora(child)):
            layers[name] = child
        # Another kind of adapter may change its base's weight, or read it.
        elif _base(child) is child or getattr(child, "disable_adapters", False):
            yield from _worth_copying(child, join)

    for names in _SIBLINGS:
        if set(names) <= layers.keys():
            bases = [_base(layers[name]) for name in names]
            alike = (
                len({(matrix(base).shape[1], base.weight.dtype, base.bias is None) for base in bases}) == 1
            )
            if alike and (join or any(_gains(layers[name]) for name in names)):
                yield {name: layers.pop(name) for name in names}
    yield from ({name: layer} for name, layer in layers.items() if _gains(layer))


def _gains(layer: Any) -> bool:
    return not is_linear(layer) or suits_onednn(layer.weight) or _run_in(layer.weight) != layer.weight.dtype


def _run_in(weight: Tensor) -> torch.dtype:
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def _cat(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    rounded = [part.detach().to(dtype) for part in parts]
    return torch.cat(rounded) if len(parts) > 1 else rounded[0]


def _base(layer: Any) -> Any:
    return getattr(layer, "base_layer", layer)


def _lora(layer: Any) -> tuple[Tensor, Tensor]:
    """A and the scaled B, of rank 0 for a layer without."""
    if _base(layer) is layer:
        return matrix(layer)[:0], matrix(layer)[:, :0]
    down, up, scale = lora_factors(layer)
    return down.weight, up.weight * scale
