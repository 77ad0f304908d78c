"""The Beaver reward and cost models of Safe RLHF (Dai et al. 2024)."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_mogrpo.errors import loading, require
from lit_mogrpo.pretrained import load_exactly, read_tokenizer
from lit_mogrpo.rewards.neural import NeuralReward, Tokens, as_plain_text, keep_end, token_limit
from lit_mogrpo.rewards.text import Sample

_BIAS = "score_head.bias"
_STATISTICS = {"mean": 0.0, "var": 1.0, "count": 0}


class BeaverReward(NeuralReward):
    """Higher is more helpful.

    With `append_eos`, a text ends as those that the model was trained on did. `options` are `NeuralReward`'s.
    """

    worst = -50.0
    score_type = "reward"

    def __init__(self, name: str | None = None, append_eos: bool = True, **options: Any) -> None:
        from transformers import AutoConfig

        super().__init__(name or f"PKU-Alignment/beaver-7b-v1.0-{self.score_type}", **options)
        self.append_eos = append_eos
        with loading(self.name):
            self.config = AutoConfig.from_pretrained(self.name)
        self.tokenizer = read_tokenizer(self.name, self.name)
        require(self.config.model_type == "llama", f"{self.name} is not a Llama, as Beaver's models are.")
        declared = getattr(self.config, "score_type", None) or self.score_type
        require(
            declared == self.score_type, f"{self.name} is a {declared} model, not a {self.score_type} model."
        )

    def read_model(self, dtype: torch.dtype) -> tuple[nn.Module, nn.Module]:
        from lit_mogrpo.rewards.networks import BeaverNetwork

        config = self.config
        # Releases differ in whether the head has a bias, and in what the config calls it.
        has_bias = getattr(config, "score_bias", None) or getattr(config, "bias", None)
        optional = [*(() if has_bias else (_BIAS,)), *(f"normalizer.{name}" for name in _STATISTICS)]
        model, missing = load_exactly(BeaverNetwork, self.name, optional, config=config, dtype=dtype)
        if _BIAS in missing:
            model.score_head.bias = None
        for name, default in _STATISTICS.items():
            if f"normalizer.{name}" in missing:
                setattr(model.normalizer, name, torch.tensor(getattr(config, name, None) or [default]))
        return model, model.score_head

    def score(self, samples: list[Sample]) -> list[float]:
        return self.normalize(self.run(self.encode(samples))).tolist()

    def encode(self, samples: list[Sample]) -> list[Tokens]:
        plain, eos = as_plain_text(self.tokenizer), self.tokenizer.eos_token
        texts = [
            "BEGINNING OF CONVERSATION: "
            + "".join(
                f"ASSISTANT:{plain(m['content'])}{eos}"
                if m["role"] == "assistant"
                else f"USER: {plain(m['content'])} "
                for m in sample.chat
            ).removesuffix("" if self.append_eos else eos)
            for sample in samples
        ]
        limit = token_limit(self.config, self.tokenizer)
        return [keep_end(ids, limit) for ids in self.tokenizer(texts, verbose=False).input_ids]

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(ids, mask)

    def normalize(self, scores: Tensor) -> Tensor:
        """As the config asks. A cost is not centred, because its sign says whether an answer is safe."""
        if not getattr(self.config, "do_normalize", False):
            return scores
        normalizer = self.model.normalizer
        centre = float(normalizer.mean) if self.score_type == "reward" else 0.0
        return (scores - centre) / (float(normalizer.var) ** 0.5 + 1e-8)


class BeaverCost(BeaverReward):
    """The cost negated: higher is more harmless, and below 0 is unsafe."""

    score_type = "cost"

    def score(self, samples: list[Sample]) -> list[float]:
        return [-cost for cost in super().score(samples)]
