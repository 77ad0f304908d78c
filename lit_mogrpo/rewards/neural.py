"""What rewards that run a model share: where it runs, when it loads, and batches of like length."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_mogrpo.errors import require
from lit_mogrpo.linear import use_onednn
from lit_mogrpo.pretrained import choose_device, choose_dtype
from lit_mogrpo.rewards.text import TextReward

Tokens = list[int]

BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
MAX_PADDING = {"cpu": 0.1, "cuda": 0.3}
"""The share of a batch that may be padding. On a GPU, a further small batch costs more than padding does."""


class NeuralReward(TextReward):
    """Reads its model's config and tokenizer when it is made, and the weights when they are first needed.

    Args:
        name: A Hugging Face id or a folder.
        device: By default the one that trains or evaluates; on its own, the GPU if there is one.
        dtype: `float32`, `bfloat16`, `float16`, or `auto` for bfloat16 on a GPU and float32 elsewhere.
        batch_tokens: Tokens per forward pass, padding included; by default chosen by device.
        worst: The score of degenerate text, in place of the class's own.
    """

    def __init__(
        self,
        name: str,
        device: str = "auto",
        dtype: str = "auto",
        batch_tokens: int | None = None,
        worst: float | None = None,
    ) -> None:
        choose_dtype(dtype, choose_device(device))
        require(
            batch_tokens is None or (type(batch_tokens) is int and batch_tokens >= 1),
            f"batch_tokens must be a whole number from 1, not {batch_tokens!r}.",
        )
        require(
            worst is None or (isinstance(worst, int | float) and math.isfinite(worst)),
            f"A reward's worst score must be a number, not {worst!r}.",
        )
        self.name, self.device, self.dtype, self.batch_tokens = str(name), device, dtype, batch_tokens
        self.worst = self.worst if worst is None else float(worst)
        self.model: Any = None

    @abstractmethod
    def read_model(self, dtype: torch.dtype) -> tuple[nn.Module, nn.Module | None]:
        """The model on the CPU, and its last layer if that is known."""

    @abstractmethod
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """[N, ...], the model's output for `ids[N, L]`, padded on the right."""

    def pad_id(self, rows: Sequence[Tokens]) -> int:
        return int(self.model.config.pad_token_id or 0)

    def load_model(self, device: torch.device | None = None) -> None:
        """Load the weights, unless that is done. `device` stands for "auto"."""
        if self.model is None:
            device = choose_device(self.device, device)
            model, head = self.read_model(choose_dtype(self.dtype, device))
            if head is not None:
                # In bfloat16, a score near 5 could only move in steps of 0.03.
                head.float().register_forward_pre_hook(_in_float32)
            use_onednn(model)
            self.model = model.to(device).eval().requires_grad_(False)

    def run(self, rows: Sequence[Tokens]) -> Tensor:
        """`forward` for each of `rows`, in their order and in float64."""
        self.load_model()
        device = self.model.device
        kind = "cpu" if device.type == "cpu" else "cuda"
        order, outputs = [], []
        for batch in by_length(
            list(map(len, rows)), self.batch_tokens or BATCH_TOKENS[kind], MAX_PADDING[kind]
        ):
            chosen = [rows[i] for i in batch]
            ids = pad_sequence([torch.tensor(r) for r in chosen], True, self.pad_id(chosen))
            mask = torch.arange(ids.shape[1]) < torch.tensor([len(r) for r in chosen])[:, None]
            with torch.inference_mode(), torch.autocast(device.type, enabled=False):
                outputs.append(self.forward(ids.to(device), mask.long().to(device)))
            order += batch
        return torch.cat(outputs).cpu().double()[torch.tensor(order).argsort()]


def _in_float32(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor.float() for tensor in inputs)


def by_length(lengths: Sequence[int], budget: int, max_padding: float) -> Iterator[list[int]]:
    """Indices in batches of at most `budget` tokens, longest first. A longer row is a batch of its own."""
    batch: list[int] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        size = (len(batch) + 1) * lengths[batch[0]] if batch else 0
        if size > budget or used + lengths[index] < (1 - max_padding) * size:
            yield batch
            batch, used = [], 0
        batch.append(index)
        used += lengths[index]
    yield batch


def token_limit(config: Any, tokenizer: Any) -> int:
    """The most tokens that the model takes. A tokenizer that does not know gives a huge number."""
    positions, known = (
        getattr(config, "max_position_embeddings", None) or 2**31,
        int(tokenizer.model_max_length),
    )
    # RoBERTa and its kin have two positions that no token can take.
    return known if known <= positions else positions - 2


def keep_end(ids: Tokens, limit: int) -> Tokens:
    """The first token and the last ones, so that a long chat loses its opening and not its answer."""
    return ids if len(ids) <= limit else ids[:1] + ids[1 - limit :]


def as_plain_text(tokenizer: Any) -> Callable[[str], str]:
    """A function that breaks up any control token that a text spells, so that it cannot end its own turn."""
    special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    tokens = sorted(
        (token for token in special | set(tokenizer.all_special_tokens) if len(token) > 1), key=len
    )
    pattern = re.compile("|".join(f"{re.escape(t[0])}(?={re.escape(t[1:])})" for t in tokens) or "(?!)")
    return lambda text: pattern.sub(r"\g<0> ", text)
