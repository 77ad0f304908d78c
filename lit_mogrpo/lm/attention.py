"""Attention over shared prefixes, plugged into transformers' own model classes.

A model set to `IMPLEMENTATION` is called with `layout=...`. Its attention layers then hand their queries,
keys and values to that layout, which knows who may see whom. The rule that the model would have built its
mask from (causal, sliding window, chunked) is passed along, to be applied to positions in the text.
Called without a layout, the model works as usual.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

IMPLEMENTATION = "shared_prefix"

MaskRule = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""transformers' (batch, head, query position, key position) -> visible."""


@dataclass
class _Mask:
    """What the model passes to its layers in place of a mask."""

    rule: MaskRule
    arguments: dict[str, Any]

    @cached_property
    def dense(self) -> Any:
        return eager_mask(mask_function=self.rule, **self.arguments)


@dataclass
class Layer:
    """How one attention layer turns queries and keys into scores."""

    rule: MaskRule
    scaling: float
    softcap: float | None

    def scores(self, products: Tensor) -> Tensor:
        """Attention scores before masking, from the products of queries and keys."""
        if self.softcap is None:
            return products * self.scaling
        return (products * (self.scaling / self.softcap)).tanh() * self.softcap

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Attention over [batch, heads, tokens, dim], with an additive mask."""
        if self.softcap is None:
            return F.scaled_dot_product_attention(query, key, value, bias, scale=self.scaling)
        weights = (self.scores(query @ key.mT) + bias).softmax(-1, dtype=torch.float32)
        return weights.to(value.dtype) @ value

    def bias(self, related: Tensor, query_positions: Tensor, key_positions: Tensor, like: Tensor) -> Tensor:
        """An additive mask: 0 for keys that are `related` to the query and that the model's rule allows."""
        zero = query_positions.new_zeros(())
        visible = related & self.rule(zero, zero, query_positions, key_positions)
        return like.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)


class Layout(Protocol):
    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        """[batch, tokens, heads, dim] from inputs of shape [batch, heads, tokens, dim]."""


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Mask,
    *,
    layout: Layout | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    position_ids: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if unknown := [name for name, argument in others.items() if isinstance(argument, Tensor)]:
        raise NotImplementedError(f"its attention takes {', '.join(unknown)}")
    layer = Layer(attention_mask.rule, query.shape[-1] ** -0.5 if scaling is None else scaling, softcap)
    # Under autocast, rotary embeddings leave queries and keys in float32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if layout is not None:
        return layout.attend(query, key, value, layer), None
    key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for states in (key, value))
    return layer.attend(query, key, value, attention_mask.dense).transpose(1, 2).contiguous(), None


def _mask(*, mask_function: MaskRule, use_vmap: bool = False, **arguments: Any) -> _Mask:
    if use_vmap:
        raise NotImplementedError("it has a mask rule of its own")
    return _Mask(mask_function, arguments)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
