"""Attention over a prefix tree in one kernel, which skips the tiles that the mask leaves empty."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from lit_mogrpo.lm.attention import Layer, MaskRule
from lit_mogrpo.lm.tree import PrefixTree


@cache
def _compiled() -> Any:
    # Uncompiled, it would hold every score.
    compiled = torch.compile(flex_attention, dynamic=True)
    # For under 128 tokens it would choose a kernel for decoding, which does not fit grouped queries.
    return partial(compiled, kernel_options={"FORCE_USE_FLEX_ATTENTION": True})


class FlexLayout:
    """For one forward pass over a tree's tokens. It builds each kind of mask once, for all layers."""

    def __init__(self, tree: PrefixTree) -> None:
        self._tree = tree
        self._masks: dict[MaskRule, BlockMask] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        if layer.rule not in self._masks:
            self._masks[layer.rule] = self._mask(layer.rule)
        # The compiler would pass a Python number to the kernel as a tensor on the host.
        cap = None if layer.softcap is None else query.new_full((), layer.softcap, dtype=torch.float32)
        capped = None if cap is None else lambda score, *_: (score / cap).tanh() * cap
        kernel = _compiled() if query.is_cuda else flex_attention
        mask = self._masks[layer.rule]
        return kernel(query, key, value, capped, mask, layer.scaling, enable_gqa=True).transpose(1, 2)

    def _mask(self, rule: MaskRule) -> BlockMask:
        tree, size = self._tree, len(self._tree.tokens)

        def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return tree.sees(query, key) & rule(batch, head, tree.positions[query], tree.positions[key])

        return create_block_mask(visible, None, None, size, size, tree.tokens.device)
