"""From hidden states to log-probs, without ever holding the logits of a whole batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lit_mogrpo.linear import project

CHUNK_LOGITS = {"cpu": 2**19, "cuda": 2**27}
"""Logits held at once. On CPU they stay in the cache between the passes over them."""


def is_tied(model: Any) -> bool:
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    return type(embedding) is nn.Embedding and embedding.weight is getattr(head, "weight", None)


@dataclass
class Head:
    """A model's projection to the vocabulary, with the scaling and soft-capping that some apply to it."""

    linear: nn.Linear
    scale: float = 1.0
    softcap: float | None = None
    tied: bool = False
    """Whether the input embedding has the same weight."""

    @classmethod
    def of(cls, model: PreTrainedModel) -> "Head":
        """The head that `model`'s config describes. Whether the model agrees is for the caller to check."""
        config = model.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        linear = model.get_output_embeddings()
        return cls(linear, scale, getattr(config, "final_logit_softcapping", None), is_tied(model))

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, V] in float32, without gradient."""
        return self.finish(self.linear(hidden))

    def finish(self, projected: Tensor) -> Tensor:
        logits = projected.detach().float()
        if self.softcap is not None:
            return logits.mul_(self.scale / self.softcap).tanh_().mul_(self.softcap)
        return logits if self.scale == 1 else logits.mul_(self.scale)

    def log_probs(self, hidden: Tensor, rows: Tensor, targets: Tensor, temperature: float) -> Tensor:
        """[N], the log-probability of `targets[n]` after `hidden[rows[n]]`. `rows` must be sorted."""
        needed, rows = rows.unique_consecutive(return_inverse=True)
        weight, bias = self.linear.weight, self.linear.bias
        return _ChunkedLogProbs.apply(hidden[needed], weight, bias, self, rows, targets, temperature)


def _chunks(hidden: Tensor, vocabulary: int, targets: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Slices of the vocabulary, each with the indices of the targets in it."""
    size = max(1, CHUNK_LOGITS.get(hidden.device.type, CHUNK_LOGITS["cpu"]) // len(hidden))
    size = 2 ** (size.bit_length() - 1)  # Matrix products like round sizes.
    starts = range(0, vocabulary, size)
    counts = (targets // size).bincount(minlength=len(starts)).tolist()
    return zip((slice(start, start + size) for start in starts), targets.argsort().split(counts), strict=True)


class _ChunkedLogProbs(torch.autograd.Function):
    """Computes logits for a slice of the vocabulary at a time, and again in the backward pass.

    Cut this way, each row of the weight is read once and each row of its gradient written once. It uses the
    weight and not its layer, whose every call would be a collective under ZeRO-3.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        head: Head,
        rows: Tensor,
        targets: Tensor,
        temperature: float,
    ) -> Tensor:
        result = hidden.new_empty(len(rows), dtype=torch.float32)
        log_totals = result.new_full((len(hidden),), -torch.inf)
        for chunk, scored in _chunks(hidden, len(weight), targets):
            logits = _logits(head, hidden, weight, bias, chunk).div_(temperature)
            result[scored] = logits[rows[scored], targets[scored] - chunk.start]
            peak = logits.amax(-1).nan_to_num_(neginf=0)
            log_totals = log_totals.logaddexp(logits.sub_(peak[:, None]).exp_().sum(-1).log_().add_(peak))
        ctx.save_for_backward(hidden, weight, bias, rows, targets, log_totals)
        ctx.head, ctx.temperature = head, temperature
        device = hidden.device.type
        ctx.autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        return result - log_totals[rows]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, rows, targets, log_totals = ctx.saved_tensors
        head: Head = ctx.head
        grad = grad * (head.scale / ctx.temperature)
        row_grad = grad.new_zeros(len(hidden)).index_add_(0, rows, grad)[:, None]
        hidden_grad = torch.zeros_like(hidden, dtype=torch.float32)
        # Autograd would hold a tied weight's gradient beside the sum so far, all through the backward pass.
        # Adding to that sum here skips no hook, as the embedding's share still comes the usual way.
        so_far = head.linear.weight.grad if head.tied and ctx.needs_input_grad[1] else None
        weight_grad = torch.empty_like(weight) if ctx.needs_input_grad[1] and so_far is None else None
        bias_grad = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        with torch.autocast(*ctx.autocast):
            for chunk, scored in _chunks(hidden, len(weight), targets):
                logits = _logits(head, hidden, weight, bias, chunk)
                slope = None if head.softcap is None else 1 - (logits / head.softcap).square_()
                # d log p[target] / d logits = onehot(target) - p
                d = torch.add(-log_totals[:, None], logits, alpha=1 / ctx.temperature, out=logits)
                d.exp_().mul_(-row_grad)
                d.index_put_((rows[scored], targets[scored] - chunk.start), grad[scored], accumulate=True)
                if slope is not None:
                    d.mul_(slope)
                d = d.to(weight.dtype)
                hidden_grad += project(d, weight[chunk].T)
                if so_far is not None:
                    so_far[chunk].add_(project(d.T, hidden.T))
                elif weight_grad is not None:
                    weight_grad[chunk] = project(d.T, hidden.T)
                if bias_grad is not None:
                    bias_grad[chunk] = d.sum(0)
        return hidden_grad, weight_grad, bias_grad, None, None, None, None


def _logits(head: Head, hidden: Tensor, weight: Tensor, bias: Tensor | None, chunk: slice) -> Tensor:
    return head.finish(project(hidden, weight[chunk], None if bias is None else bias[chunk]))
