"""BLEURT-20 (Pu et al. 2021), a learnt measure of translation quality, on transformers' RemBERT."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_mogrpo.errors import loading, require
from lit_mogrpo.pretrained import load_exactly
from lit_mogrpo.rewards.neural import NeuralReward, Tokens
from lit_mogrpo.rewards.text import Sample

MAX_TOKENS = 512
_SHARED_FIELDS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "max_position_embeddings",
    "type_vocab_size",
    "layer_norm_eps",
    "pad_token_id",
)
_RENAMED = {
    r"^bleurt\.encoder\.embedding_projection\.": "rembert.encoder.embedding_hidden_mapping_in.",
    r"^bleurt\.": "rembert.",
}


class BLEURT(NeuralReward):
    """Roughly from 0 to 1, against the text in `column`. `options` are `NeuralReward`'s."""

    worst = -1.0
    needs_reference = True

    def __init__(
        self,
        name: str = "lucadiliello/BLEURT-20",
        column: str = "reference",
        dtype: str = "float32",
        **options: Any,
    ) -> None:
        from sentencepiece import SentencePieceProcessor
        from transformers import PreTrainedConfig, RemBertConfig
        from transformers.utils import cached_file

        super().__init__(name, dtype=dtype, **options)
        self.column = column
        with loading(self.name):
            fields, _ = PreTrainedConfig.get_config_dict(self.name)
            require(
                fields.get("model_type") == "bleurt" and fields.get("embedding_size"),
                f"{name} is not BLEURT-20 or one of its distilled sizes, in the layout of bleurt-pytorch.",
            )
            self.pieces = SentencePieceProcessor(model_file=cached_file(self.name, "spm.model"))
        self.config = RemBertConfig(
            input_embedding_size=fields["embedding_size"],
            id2label={0: "score"},
            **{field: fields[field] for field in _SHARED_FIELDS if field in fields},
        )
        self.cls, self.sep = self.pieces.piece_to_id(["[CLS]", "[SEP]"])
        require(self.pieces.unk_id() not in (self.cls, self.sep), f"{name}'s spm.model lacks [CLS] or [SEP].")

    def read_model(self, dtype: torch.dtype) -> tuple[nn.Module, nn.Module]:
        from transformers import RemBertForSequenceClassification as Model

        model, _ = load_exactly(Model, self.name, config=self.config, key_mapping=_RENAMED, dtype=dtype)
        return model, model.classifier

    def score(self, samples: list[Sample]) -> list[float]:
        return self.run([self.encode(sample.reference, sample.text) for sample in samples]).tolist()

    def encode(self, reference: str, candidate: str) -> Tokens:
        """`[CLS] reference [SEP] candidate [SEP]`. The longer is trimmed first, on a tie the candidate."""
        # Depending on the vocabulary, the text "[SEP]" would become the separator.
        first, second = ([i for i in self.pieces.encode(t) if i != self.sep] for t in (reference, candidate))
        room = min(MAX_TOKENS, self.config.max_position_embeddings) - 3
        first = first[: max(room - len(second), (room + 1) // 2)]
        return [self.cls, *first, self.sep, *second[: room - len(first)], self.sep]

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        separators = (ids == self.sep).long()
        segments = (separators.cumsum(1) - separators).clamp(max=1)
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=segments).logits[:, 0]
