"""The key-value cache for decoding: one copy of each prompt's keys for its whole group."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_mogrpo.lm.attention import Layer, MaskRule
from lit_mogrpo.lm.tree import PrefixTree


@dataclass
class _LayerCache:
    prompt_keys: Tensor  # [B * heads, P, dim]
    prompt_values: Tensor
    keys: Tensor  # [rows * heads, T, dim], allocated once
    values: Tensor


class GroupCache:
    """A layout that first prefills a tree of B prompts, then decodes up to G rows for each of them.

    Call `advance` before each decoding pass. Layers are told apart by the order in which they attend.
    """

    def __init__(self, prompts: PrefixTree, group_size: int, max_steps: int) -> None:
        self._prefill = prompts.layout()
        self._prompt_nodes = pad_sequence(prompts.paths, batch_first=True)
        device = self._prompt_nodes.device
        self._prompt_lengths = torch.tensor([len(path) for path in prompts.paths], device=device)
        self._group_size, self._max_steps = group_size, max_steps
        self._layers: list[_LayerCache] = []
        self._rows = torch.arange(len(prompts.paths) * group_size, device=device)
        self._length = 0

    def advance(self, kept: Tensor | None) -> Tensor:
        """Make room for one more token, and return each row's position for it.

        With `kept`, row i continues as what was row `kept[i]`. Only rows that change place are copied.
        """
        if kept is not None:
            moved = (kept != torch.arange(len(kept), device=kept.device)).nonzero()[:, 0]
            slots = len(self._prompt_lengths) * self._group_size
            for cache in self._layers if len(moved) else ():
                for states in (cache.keys, cache.values):
                    by_row = states.unflatten(0, (slots, -1))[:, :, : self._length]
                    by_row[moved] = by_row[kept[moved]]
            self._rows = self._rows[kept]
        self._row_prompt_lengths = self._prompt_lengths[self._rows // self._group_size]
        self._length += 1
        self._pending = iter(self._layers)
        self._plans: dict[tuple[MaskRule, int], tuple[Tensor, Tensor, Tensor]] = {}
        return self._row_prompt_lengths + self._length - 1

    def attend(self, query: Tensor, key: Tensor, value: Tensor, layer: Layer) -> Tensor:
        if self._length == 0:
            (prompt_keys, keys), (prompt_values, values) = self._allocate(key), self._allocate(value)
            self._layers.append(_LayerCache(prompt_keys, prompt_values, keys, values))
            return self._prefill.attend(query, key, value, layer)

        cache = next(self._pending)
        rows, heads = key.shape[:2]
        keys, values = (
            cache.keys[: rows * heads, : self._length],
            cache.values[: rows * heads, : self._length],
        )
        keys[:, -1], values[:, -1] = key.flatten(0, 2), value.flatten(0, 2)
        if (layer.rule, heads) not in self._plans:
            self._plans[layer.rule, heads] = self._plan(layer, heads, query)
        to_groups, to_rows, bias = self._plans[layer.rule, heads]

        def by_prompt(x: Tensor, matrices: Tensor) -> Tensor:
            """Multiply each row of `x` with its prompt's matrix, a whole group at a time."""
            grouped = x.index_select(0, to_groups).view(len(matrices), -1, x.shape[-1])
            return grouped.bmm(matrices).view(len(to_groups), x.shape[1], -1).index_select(0, to_rows)

        q = query.reshape(rows * heads, -1, query.shape[-1])
        products = torch.cat([by_prompt(q, cache.prompt_keys.mT), q.bmm(keys.mT)], dim=-1)
        weights = (layer.scores(products) + bias).softmax(-1, dtype=torch.float32).to(q.dtype)
        on_prompt, on_own = weights.split([cache.prompt_keys.shape[1], self._length], dim=-1)
        out = by_prompt(on_prompt, cache.prompt_values).baddbmm_(on_own, values)
        return out.view(rows, 1, query.shape[1], -1)

    def _allocate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """From the prefill's [1, heads, nodes, dim]: each prompt's part, and room for what follows."""
        prompts = states[0][:, self._prompt_nodes].transpose(0, 1).flatten(0, 1)
        return prompts, states.new_empty(len(prompts) * self._group_size, self._max_steps, states.shape[-1])

    def _plan(self, layer: Layer, heads: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Indices between (row, head) order and (prompt, head, sample) order, and the mask of this pass."""
        device, size = self._rows.device, self._group_size
        groups, samples = self._rows[:, None] // size, self._rows[:, None] % size
        to_rows = ((groups * heads + torch.arange(heads, device=device)) * size + samples).flatten()
        # The places of finished samples read row 0, and nothing reads their results.
        to_groups = to_rows.new_zeros(len(self._prompt_lengths) * heads * size)
        to_groups[to_rows] = torch.arange(len(to_rows), device=device)

        lengths = self._row_prompt_lengths[:, None]
        in_prompt = torch.arange(self._prompt_nodes.shape[1], device=device).expand(len(lengths), -1)
        own = lengths + torch.arange(self._length, device=device)
        real = torch.cat([in_prompt < lengths, torch.ones_like(own, dtype=torch.bool)], dim=1)
        bias = layer.bias(real, own[:, -1:], torch.cat([in_prompt, own], dim=1), like)
        return to_groups, to_rows, bias.repeat_interleave(heads, dim=0)[:, None]
