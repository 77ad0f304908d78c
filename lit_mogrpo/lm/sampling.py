"""Choosing tokens, and keeping track of which rows are still writing."""

from collections.abc import Collection

import torch
from torch import Tensor

from lit_mogrpo.options import RolloutOptions
from lit_mogrpo.types import Rollout


class Sampler:
    """Collects a rollout, a step at a time. Row `b * G + g` is sample g of group b.

    Every token is decided by its own entry of `uniforms[B, G, T]`, so a sample does not depend on which
    other rows are decoded with it, or on the path that computes the logits.
    """

    def __init__(self, uniforms: Tensor, options: RolloutOptions, eos_ids: Collection[int]) -> None:
        self.options = options
        self.groups, self.group_size, self.max_steps = uniforms.shape
        self._uniforms = uniforms.flatten(0, 1)
        self._eos = torch.tensor(list(eos_ids), dtype=torch.long, device=uniforms.device)
        self._tokens = torch.zeros_like(self._uniforms, dtype=torch.long)
        self._log_probs, self._entropy = torch.zeros_like(self._uniforms), torch.zeros_like(self._uniforms)
        self._steps = self._tokens.new_zeros(len(self._tokens))
        self.going = torch.ones_like(self._steps, dtype=torch.bool)
        """[B * G], whether a row has neither ended nor reached the limit."""

    def step(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Draw the next token of each of `rows`. What a row draws after its end is ignored."""
        steps = self._steps[rows]
        log_probs = (logits / self.options.temperature).log_softmax(-1)
        probs = log_probs.exp()
        self._entropy[rows, steps] = -(probs * log_probs).nansum(-1)
        cumulative = self._truncate(probs).cumsum_(-1)
        points = self._uniforms[rows, steps, None] * cumulative[:, -1:]
        # The clamp is for a diverged policy, whose NaNs are reported by the update.
        tokens = torch.searchsorted(cumulative, points, right=True).clamp_(max=logits.shape[-1] - 1)
        # The log-prob is the whole distribution's, as in training, whatever top-k and top-p cut off.
        self._log_probs[rows, steps] = log_probs.gather(1, tokens)[:, 0]
        self._tokens[rows, steps], self._steps[rows] = tokens[:, 0], steps + 1
        self.going[rows] &= (tokens != self._eos).all(-1) & (steps + 1 < self.max_steps)
        return tokens[:, 0]

    def rollout(self) -> Rollout:
        ends = torch.isin(self._tokens, self._eos)
        taken = ends.cumsum(-1) == ends
        padded = (field.where(taken, 0) for field in (self._tokens, self._log_probs, self._entropy))
        fields = (*padded, taken.sum(-1), ~ends.any(-1))
        return Rollout(*(field.unflatten(0, (self.groups, self.group_size)) for field in fields))

    def _truncate(self, probs: Tensor) -> Tensor:
        """Zero what lies outside the top k, then outside the top p of what is left."""
        top_k, top_p = self.options.top_k, self.options.top_p
        if top_k is None and top_p == 1:
            return probs
        best, tokens = probs.topk(min(top_k or probs.shape[-1], probs.shape[-1]))
        if top_p < 1:
            best = best * (best.cumsum(-1) - best < top_p * best.sum(-1, keepdim=True))
        return torch.zeros_like(probs).scatter_(1, tokens, best)
