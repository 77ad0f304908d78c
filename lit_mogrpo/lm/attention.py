"""Attention over shared prefixes, plugged into transformers' own model classes.

A model set to `IMPLEMENTATION` is called with `layout=...`. Its attention layers then hand their queries,
keys and values to that layout, which knows who may see whom. The rule that the model would have built its
mask from (causal, sliding window, chunked) is passed along, to be applied to positions in the text.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

IMPLEMENTATION = "shared_prefix"

MaskRule = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""transformers' (batch, head, query position, key position) -> visible."""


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
    attention_mask: MaskRule,
    *,
    layout: Layout,
    scaling: float | None = None,
    softcap: float | None = None,
    position_ids: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if unknown := [name for name, argument in others.items() if isinstance(argument, Tensor)]:
        raise NotImplementedError(f"its attention takes {', '.join(unknown)}")
    layer = Layer(attention_mask, query.shape[-1] ** -0.5 if scaling is None else scaling, softcap)
    if key.dtype != value.dtype:  # Under autocast, rotary embeddings leave queries and keys in float32.
        query, key = query.to(value.dtype), key.to(value.dtype)
    return layout.attend(query, key, value, layer), None


def _mask_rule(*, mask_function: MaskRule, use_vmap: bool = False, **_: Any) -> MaskRule:
    if use_vmap:
        raise NotImplementedError("it has a mask rule of its own")
    return mask_function


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _mask_rule)
