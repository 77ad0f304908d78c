"""Cutting a rollout into micro-batches under a token budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_mogrpo.lm.tree import PrefixTree, shared_length
from lit_mogrpo.types import MicroBatch

DEFAULT_BUDGET = {"cpu": 448, "cuda": 4096}


@dataclass
class Example:
    """A completion to score."""

    prompt: list[int]
    completion: list[int]
    first_step: int
    """Where its first token lies in the flattened [B, G, T] axes."""

    @property
    def inputs(self) -> list[int]:
        # Nothing is predicted from the last token.
        return self.prompt + self.completion[:-1]


@dataclass
class Pack(MicroBatch):
    """The inputs of one forward pass, and which of its outputs predict which tokens."""

    inputs: PrefixTree | Tensor
    """A tree, or [examples, tokens] padded on the right, where a causal model does not see the padding."""
    rows: Tensor
    """[N], sorted: indices into the flattened outputs."""
    targets: Tensor
    """[N]"""

    @property
    def size(self) -> int:
        """Input tokens."""
        return (self.inputs.tokens if isinstance(self.inputs, PrefixTree) else self.inputs).numel()


def make_packs(
    examples: Sequence[Example], budget: int | None, as_tree: bool, device: torch.device
) -> list[Pack]:
    """Packs of at most `budget` input tokens. An example longer than that gets a pack to itself."""
    if budget is None:
        prompt = max((len(example.prompt) for example in examples), default=0)
        budget = default_budget(prompt, max((len(e.completion) for e in examples), default=0), device)
    groups = under_budget([example.inputs for example in examples], budget, as_tree)
    packs = [_pack([examples[i] for i in group], as_tree, device) for group in groups]
    # Largest first, so that each pack's activations fit the memory that the last one freed.
    return sorted(packs, key=lambda pack: -pack.size)


def default_budget(prompt: int, completion: int, device: torch.device) -> int:
    """For the longest prompt and completion. Each pass computes its prompts anew, so must hold more."""
    usual = DEFAULT_BUDGET.get(device.type, DEFAULT_BUDGET["cpu"])
    has_room = prompt + max(prompt, 2 * completion) <= usual
    return usual if has_room or 4 * prompt <= completion else 2 * (prompt + completion)


def under_budget(sequences: Sequence[list[int]], budget: int, as_tree: bool) -> list[list[int]]:
    """Indices in groups that make at most `budget` tokens, as a tree or padded, unless one alone is more."""
    # In a tree, neighbours in lexical order share the most; with padding, those of like length waste least.
    order = sorted(range(len(sequences)), key=lambda i: sequences[i] if as_tree else len(sequences[i]))
    groups: list[list[int]] = []
    size = 0
    for index in order:
        sequence = sequences[index]
        if groups and as_tree:
            size += len(sequence) - shared_length(sequences[groups[-1][-1]], sequence)
        elif groups:
            size = len(sequence) * (len(groups[-1]) + 1)
        if not groups or size > budget:
            groups.append([])
            size = len(sequence)
        groups[-1].append(index)
    return groups


def _pack(examples: list[Example], as_tree: bool, device: torch.device) -> Pack:
    sequences = [example.inputs for example in examples]
    inputs: PrefixTree | Tensor
    if as_tree:
        inputs = PrefixTree(sequences, device)
        paths = inputs.paths
    else:
        inputs = pad_sequence([torch.tensor(s) for s in sequences], batch_first=True).to(device)
        paths = list(torch.arange(inputs.numel(), device=device).view_as(inputs))
    rows, order = torch.cat(
        [path[len(e.prompt) - 1 : len(e.inputs)] for path, e in zip(paths, examples, strict=True)]
    ).sort(stable=True)
    steps = rows.new_tensor([e.first_step + t for e in examples for t in range(len(e.completion))])
    targets = rows.new_tensor([token for e in examples for token in e.completion])
    return Pack(steps[order], inputs, rows, targets[order])
