"""Attention over a prefix tree, on blocks of consecutive nodes.

In depth-first order, whatever a block's nodes see outside the block is an ancestor of its first node. So a
block needs at most `depth + block` keys, and the cost grows linearly with the number of sequences.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from lit_mogrpo.lm.activations import cheap
from lit_mogrpo.lm.attention import Layer, MaskRule
from lit_mogrpo.lm.tree import PrefixTree

MIN_BLOCK = 32
PAIRS_PER_CALL = {"cpu": 2**14, "cuda": 2**20}
"""A further call of the attention kernel costs about as much as this many pairs of a query and a key."""


class BlockLayout:
    """For one forward pass over a tree's tokens. It builds each kind of mask once, for all layers."""

    def __init__(self, tree: PrefixTree) -> None:
        size, depth, device = len(tree.tokens), max(map(len, tree.paths)), tree.tokens.device
        # Small blocks waste less on masked keys, large ones copy the keys of ancestors less often.
        count = math.ceil(size / max(MIN_BLOCK, min(depth // 3, 4 * MIN_BLOCK), depth // 8))
        block = math.ceil(size / count)
        keys = [tree.ancestors(s) + list(range(s, min(s + block, size))) for s in range(0, size, block)]
        pairs = PAIRS_PER_CALL.get(device.type, PAIRS_PER_CALL["cuda"])
        batches = _by_width([len(nodes) for nodes in keys], pairs / block)
        self._batches = [_Blocks(tree, block, {i: keys[i] for i in batch}) for batch in batches]
        # The last block repeats its last node, and any of the copies will do.
        nodes = torch.cat([batch.queries.flatten() for batch in self._batches])
        self._places = nodes.argsort(stable=True)[:size]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        if layer.softcap is None or not torch.is_grad_enabled():
            return self._attend(query, key, value, layer)
        # No fused kernel caps scores, so that they would all be held.
        return checkpoint(
            self._attend, query, key, value, layer, use_reentrant=False, preserve_rng_state=False
        )

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        heads, size = query.shape[1:3]

        def by_token(*outputs: Tensor) -> Tensor:
            rows = [out.unflatten(2, (-1, heads // out.shape[1])).transpose(1, 2) for out in outputs]
            flat = [out.reshape(-1, heads, out.shape[-1]) for out in rows]
            return (flat[0][:size] if len(flat) == 1 else torch.cat(flat).index_select(0, self._places))[None]

        return cheap(by_token, *(batch.attend(query, key, value, layer) for batch in self._batches))


class _Blocks:
    """Blocks that go through one call, padded to as many keys."""

    def __init__(self, tree: PrefixTree, block: int, keys: dict[int, list[int]]) -> None:
        nodes = tree.tokens.new_tensor(list(keys))[:, None] * block + torch.arange(
            block, device=tree.ends.device
        )
        padded = pad_sequence([torch.tensor(k) for k in keys.values()], True, -1).to(nodes.device)
        self.queries, self.keys = nodes.clamp(max=len(tree.tokens) - 1), padded.clamp(min=0)
        self._real, self._tree = padded >= 0, tree
        self._biases: dict[MaskRule, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        """[blocks, key heads, nodes * repeats, dim]"""
        repeats = query.shape[1] // key.shape[1]
        if layer.rule not in self._biases:
            q, k, positions = self.queries[:, :, None], self.keys[:, None, :], self._tree.positions
            bias = layer.bias(self._real[:, None] & self._tree.sees(q, k), positions[q], positions[k], query)
            self._biases[layer.rule] = bias.repeat_interleave(repeats, dim=1)[:, None]

        # Query heads that share a key head become extra queries of that head, so no key is repeated.
        q = _gather(query, self.queries).unflatten(2, (-1, repeats)).transpose(1, 2).flatten(2, 3)
        # The blocks' copies of keys and values are several times the originals.
        k, v = (cheap(partial(_gather, nodes=self.keys), states).transpose(1, 2) for states in (key, value))
        return layer.attend(q, k, v, self._biases[layer.rule])


def _by_width(widths: list[int], most_padding: float) -> list[list[int]]:
    """Sorted indices in batches, each of which takes at most `most_padding` keys to fill up."""
    batches: list[list[int]] = []
    padding = 0
    for index in sorted(range(len(widths)), key=lambda i: -widths[i]):
        padding += widths[batches[-1][0]] - widths[index] if batches else 0
        if not batches or padding > most_padding:
            batches.append([])
            padding = 0
        batches[-1].append(index)
    return [sorted(batch) for batch in batches]


def _gather(states: Tensor, nodes: Tensor) -> Tensor:
    """[1, heads, tokens, dim] -> [blocks, nodes, heads, dim]"""
    return states.squeeze(0).transpose(0, 1).index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
