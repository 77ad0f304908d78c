"""Sequences merged into a prefix tree, so that a shared prefix goes through the model once.

A group's prompt is such a prefix, but so are a system message common to all prompts and the first words
that several completions agree on.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class PrefixTree:
    """A node for each distinct prefix of some sequences, in depth-first order. A node sees its ancestors."""

    def __init__(self, sequences: Sequence[list[int]], device: torch.device) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        ends: list[int] = []
        paths: dict[int, list[int]] = {}
        self._through: list[list[int]] = []  # A path through each node.
        previous: list[int] = []
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            added = len(sequence) - shared
            path = path[:shared] + list(range(len(tokens), len(tokens) + added))
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            self._through += [path] * added
            ends += [0] * added
            for node in path:
                ends[node] = len(tokens)
            paths[index], previous = path, sequence

        self.tokens = torch.tensor(tokens, device=device)
        self.positions = torch.tensor(positions, device=device)
        self.paths = [torch.tensor(paths[index], device=device) for index in range(len(sequences))]
        """For each sequence, the node of each of its tokens."""
        self.ends = torch.tensor(ends, device=device)
        """For each node, the first one after its descendants."""

    def ancestors(self, node: int) -> list[int]:
        path = self._through[node]
        return path[: path.index(node)]

    def sees(self, node: Tensor, other: Tensor) -> Tensor:
        """Whether `other` is `node` or one of its ancestors."""
        return (other <= node) & (node < self.ends[other])
