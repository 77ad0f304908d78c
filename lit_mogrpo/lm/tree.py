"""Sequences merged into a prefix tree, so that a shared prefix goes through the model once.

A group's prompt is such a prefix, but so are a system message common to all prompts and the first words
that several completions agree on.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from lit_mogrpo.lm.attention import Layer, MaskRule

MIN_BLOCK = 32


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class PrefixTree:
    """A node for each distinct prefix of some sequences, in depth-first order. A node sees its ancestors.

    Attention runs on blocks of consecutive nodes. In depth-first order, whatever a block's nodes see outside
    the block is an ancestor of its first node. So a block needs at most `depth + block` keys, and the cost
    grows linearly with the number of sequences.
    """

    def __init__(self, sequences: Sequence[list[int]], device: torch.device) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        ends: list[int] = []  # Node j is an ancestor of i, or i itself, exactly if j <= i < ends[j].
        paths: dict[int, list[int]] = {}
        owners: list[list[int]] = []  # A path through each node.
        previous: list[int] = []
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            added = len(sequence) - shared
            path = path[:shared] + list(range(len(tokens), len(tokens) + added))
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            owners += [path] * added
            ends += [0] * added
            for node in path:
                ends[node] = len(tokens)
            paths[index], previous = path, sequence

        self.tokens = torch.tensor(tokens, device=device)
        self.positions = torch.tensor(positions, device=device)
        self.paths = [torch.tensor(paths[index], device=device) for index in range(len(sequences))]
        """For each sequence, the node of each of its tokens."""

        # Small blocks waste less on masked keys, large ones copy the keys of ancestors less often.
        size = len(tokens)
        blocks = math.ceil(size / max(MIN_BLOCK, max(positions) // 3))
        block = math.ceil(size / blocks)
        starts = range(0, size, block)
        keys = [owners[s][: positions[s]] + list(range(s, min(s + block, size))) for s in starts]
        key_nodes = pad_sequence([torch.tensor(k) for k in keys], batch_first=True, padding_value=-1).to(
            device
        )
        self._queries = torch.arange(len(starts) * block, device=device).clamp(max=size - 1).view(-1, block)
        self._keys = key_nodes.clamp(min=0)
        q, k = self._queries[:, :, None], key_nodes[:, None, :]
        self._related = (k >= 0) & (k <= q) & (q < torch.tensor(ends, device=device)[k])

    def layout(self) -> "TreeLayout":
        """The layout for one forward pass over `tokens`."""
        return TreeLayout(self._queries, self._keys, self._related, self.positions)


class TreeLayout:
    """Blockwise attention over a `PrefixTree`. It builds each kind of mask once, for all layers."""

    def __init__(self, queries: Tensor, keys: Tensor, related: Tensor, positions: Tensor) -> None:
        self.queries, self.keys, self.related, self.positions = queries, keys, related, positions
        self._biases: dict[MaskRule, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        if not torch.is_grad_enabled():
            return self._attend(query, key, value, layer)
        # The blocks' copies of keys and values are several times the originals, and cheap to make again.
        return checkpoint(
            self._attend, query, key, value, layer, use_reentrant=False, preserve_rng_state=False
        )

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        _, heads, size, _ = query.shape
        key_heads = key.shape[1]
        repeats = heads // key_heads
        if layer.rule not in self._biases:
            query_positions = self.positions[self.queries][:, :, None]
            bias = layer.bias(self.related, query_positions, self.positions[self.keys][:, None, :], query)
            self._biases[layer.rule] = bias.repeat_interleave(repeats, dim=1)[:, None]
        bias = self._biases[layer.rule]

        # Query heads that share a key head become extra queries of that head, so no key is repeated.
        q = _gather(query, self.queries).unflatten(2, (key_heads, repeats)).transpose(1, 2).flatten(2, 3)
        k, v = (_gather(states, self.keys).transpose(1, 2) for states in (key, value))
        out = layer.attend(q, k, v, bias)
        return out.unflatten(2, (-1, repeats)).transpose(1, 2).reshape(1, -1, heads, v.shape[-1])[:, :size]


def _gather(states: Tensor, nodes: Tensor) -> Tensor:
    """[1, heads, tokens, dim] -> [blocks, nodes, heads, dim]"""
    return states.squeeze(0).transpose(0, 1).index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
