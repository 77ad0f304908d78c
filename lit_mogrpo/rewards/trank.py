"""TRank (Trokhymovych et al. 2024), a learnt measure of how hard a text is to read, in many languages."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_mogrpo.errors import loading
from lit_mogrpo.pretrained import load_exactly, read_tokenizer
from lit_mogrpo.rewards.language import Language
from lit_mogrpo.rewards.neural import NeuralReward, token_limit
from lit_mogrpo.rewards.text import Sample

MAX_TOKENS = 512


class TRank(NeuralReward):
    """TRank negated, so that higher is easier.

    Args:
        encoder: The repository with the encoder's config, which TRank's own lacks.
        check_language: Give the worst score to text that is not in its row's `target_language`, as leaving
            the language is how GRPO hacks TRank in the paper.
        options: `NeuralReward`'s.
    """

    worst = -10.0

    def __init__(
        self,
        name: str = "trokhymovych/TRank_readability",
        encoder: str = "Peltarion/xlm-roberta-longformer-base-4096",
        check_language: bool = True,
        dtype: str = "float32",
        **options: Any,
    ) -> None:
        from transformers import XLMRobertaConfig

        super().__init__(name, dtype=dtype, **options)
        self.guard = Language() if check_language else None
        with loading(encoder):
            self.config = XLMRobertaConfig.from_pretrained(encoder)
        self.tokenizer = read_tokenizer(self.name, self.name, self.config)

    def read_model(self, dtype: torch.dtype) -> tuple[nn.Module, nn.Module]:
        from lit_mogrpo.rewards.networks import TRankNetwork

        model, _ = load_exactly(TRankNetwork, self.name, config=self.config, dtype=dtype)
        return model, model.fc

    def score(self, samples: list[Sample]) -> list[float]:
        limit = min(MAX_TOKENS, token_limit(self.config, self.tokenizer))
        texts = [sample.text for sample in samples]
        rows = self.tokenizer(texts, truncation=True, max_length=limit, split_special_tokens=True).input_ids
        return (-self.run(rows)).tolist()

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(ids, mask)
