"""The key-value cache for decoding: one copy of each prompt's keys for its whole group."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from lit_mogrpo.lm.attention import Layer, Layout, MaskRule
from lit_mogrpo.lm.blocks import BlockLayout
from lit_mogrpo.lm.tree import PrefixTree


@dataclass
class _LayerCache:
    prompt_keys: Tensor  # [B * heads, P, dim]
    prompt_values: Tensor
    keys: Tensor  # [rows * heads, T, dim], allocated once
    values: Tensor


@dataclass
class _Plan:
    """What the layers of one pass share, if they have the same rule and as many heads."""

    rule: MaskRule
    heads: int
    slots: Tensor  # Of each (row, head) in the cache.
    to_groups: Tensor  # From (row, head) order to (prompt, head, sample) order.
    to_rows: Tensor  # And back.
    bias: Tensor

    def by_prompt(self, x: Tensor, matrices: Tensor) -> Tensor:
        """Multiply each row of `x` with its prompt's matrix, a whole group at a time."""
        grouped = x.index_select(0, self.to_groups).view(matrices.shape[0], -1, x.shape[-1])
        return grouped.bmm(matrices).view(-1, x.shape[1], matrices.shape[-1]).index_select(0, self.to_rows)


class GroupCache:
    """A layout that first prefills B prompts, then decodes up to G rows for each of them.

    Call `prefill` or `advance` before each pass. Layers are told apart by the order in which they attend.

    A `static` cache attends over all its room and masks what is not yet written. Its passes then have one
    shape and keep their state in tensors, as a CUDA graph needs.
    """

    def __init__(self, prompt_lengths: Tensor, group_size: int, max_steps: int, static: bool = False) -> None:
        self._prompt_lengths, self._longest = prompt_lengths, int(prompt_lengths.max())
        self._group_size, self._max_steps, self._static = group_size, max_steps, static
        self._layers: list[_LayerCache] = []
        self.rows = torch.arange(len(prompt_lengths) * group_size, device=prompt_lengths.device)
        """Of those that are decoded: row `b * G + g` is sample g of prompt b."""
        self._step = self.rows.new_full((1,), -1)
        self._span = max_steps if static else 0

    def prefill(self, tree: PrefixTree, prompts: Tensor) -> None:
        """The next pass is over `tree`, whose sequences are the prompts with those numbers."""
        nodes = pad_sequence(tree.paths, batch_first=True)
        nodes = F.pad(nodes, (0, self._longest - nodes.shape[1]))
        self._prefill: tuple[Layout, Tensor, Tensor] | None = BlockLayout(tree), prompts, nodes
        self._attended = 0

    def keep(self, going: Tensor) -> Tensor:
        """Drop the rows that are not `going`, and return where each of the others was.

        The last rows fill the gaps, so that only those are copied.
        """
        count = int(going.sum())
        gaps, last = (~going[:count]).nonzero()[:, 0], going[count:].nonzero()[:, 0] + count
        slots = len(self._prompt_lengths) * self._group_size
        for cache in self._layers if len(gaps) else ():
            for states in (cache.keys, cache.values):
                by_row = states.unflatten(0, (slots, -1))[:, :, : self._span]
                by_row[gaps] = by_row[last]
        kept = torch.arange(count, device=going.device).index_copy_(0, gaps, last)
        self.rows = self.rows[kept]
        return kept

    def advance(self) -> Tensor:
        """Make room for one more token, and return each row's position for it."""
        self._step += 1
        if not self._static:
            self._span += 1
        self._prefill, self._attended = None, 0
        self._plans: list[_Plan] = []
        return self._prompt_lengths[self.rows // self._group_size] + self._step

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        if self._attended == len(self._layers):
            (prompt_keys, keys), (prompt_values, values) = self._allocate(key), self._allocate(value)
            self._layers.append(_LayerCache(prompt_keys, prompt_values, keys, values))
        cache = self._layers[self._attended]
        self._attended += 1
        if self._prefill is not None:
            layout, prompts, nodes = self._prefill
            for stored, states in ((cache.prompt_keys, key), (cache.prompt_values, value)):
                stored.unflatten(0, (-1, key.shape[1]))[prompts] = states[0][:, nodes].transpose(0, 1)
            return layout.attend(query, key, value, layer)

        rows, heads = key.shape[:2]
        plan = self._plan(layer, heads, query)
        cache.keys.index_put_((plan.slots, self._step), key.flatten(0, 2))
        cache.values.index_put_((plan.slots, self._step), value.flatten(0, 2))
        keys, values = (states[: rows * heads, : self._span] for states in (cache.keys, cache.values))

        q = query.reshape(rows * heads, -1, query.shape[-1])
        products = torch.cat([plan.by_prompt(q, cache.prompt_keys.mT), q.bmm(keys.mT)], dim=-1)
        weights = (layer.scores(products) + plan.bias).softmax(-1, dtype=torch.float32).to(q.dtype)
        on_prompt, on_own = weights.split_with_sizes([cache.prompt_keys.shape[1], self._span], -1)
        out = plan.by_prompt(on_prompt, cache.prompt_values).baddbmm_(on_own, values)
        return out.view(rows, 1, query.shape[1], -1)

    def _allocate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """For states of shape [1, heads, nodes, dim]: room for the prompts, and for what follows."""
        prompts = states.new_empty(
            len(self._prompt_lengths) * states.shape[1], self._longest, states.shape[-1]
        )
        room = states.new_empty(len(prompts) * self._group_size, self._max_steps, states.shape[-1])
        # A mask does not hide a NaN.
        return prompts, room.zero_() if self._static else room

    def _plan(self, layer: Layer, heads: int, like: Tensor) -> _Plan:
        for plan in self._plans:
            if plan.rule is layer.rule and plan.heads == heads:
                return plan
        device, size = self.rows.device, self._group_size
        groups, samples = self.rows[:, None] // size, self.rows[:, None] % size
        to_rows = ((groups * heads + torch.arange(heads, device=device)) * size + samples).flatten()
        slots = torch.arange(len(to_rows), device=device)
        # The places of finished samples read row 0, and nothing reads their results.
        to_groups = to_rows.new_zeros(len(self._prompt_lengths) * heads * size).index_copy_(0, to_rows, slots)

        lengths = self._prompt_lengths[groups]
        in_prompt = torch.arange(self._layers[0].prompt_keys.shape[1], device=device).expand(len(lengths), -1)
        own, now = lengths + torch.arange(self._span, device=device), lengths + self._step
        real = torch.cat([in_prompt < lengths, own <= now], dim=1)
        bias = layer.bias(real, now, torch.cat([in_prompt, own], dim=1), like)
        bias = bias.repeat_interleave(heads, dim=0)[:, None]
        self._plans.append(_Plan(layer.rule, heads, slots, to_groups, to_rows, bias))
        return self._plans[-1]
