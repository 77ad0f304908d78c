"""Rewards from transformers' sequence classifiers: a reward model's logit, or a label's probability."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_mogrpo.errors import loading, require
from lit_mogrpo.pretrained import exact_attention, load_exactly, read_tokenizer
from lit_mogrpo.rewards.neural import NeuralReward, Tokens, as_plain_text, keep_end, token_limit
from lit_mogrpo.rewards.text import Sample

WINDOW_OVERLAP = 1 / 8


class _Classifier(NeuralReward):
    def __init__(self, name: str, **options: Any) -> None:
        from transformers import AutoConfig

        super().__init__(name, **options)
        with loading(self.name):
            self.config = AutoConfig.from_pretrained(self.name)
        self.tokenizer = read_tokenizer(self.name, self.name)
        require(
            all("SequenceClassification" in kind for kind in self.config.architectures or ()),
            f"{name} is a {', '.join(self.config.architectures or ())}, not a sequence classifier.",
        )
        self.limit = token_limit(self.config.get_text_config(), self.tokenizer)
        self._declared_pad = getattr(self.config.get_text_config(), "pad_token_id", None)

    def read_model(self, dtype: torch.dtype) -> tuple[nn.Module, nn.Module | None]:
        from transformers import AutoModelForSequenceClassification

        model, _ = load_exactly(
            AutoModelForSequenceClassification,
            self.name,
            dtype=dtype,
            attn_implementation=exact_attention(self.config),
        )
        model.config.get_text_config().use_cache = False
        return model, getattr(model, "score", None) or getattr(model, "classifier", None)

    def pad_id(self, rows: Sequence[Tokens]) -> int:
        # A decoder is read at its last token that is not padding. Given one text and no pad id, that is
        # the last token, which it stays if no text ends in the id that we pad with.
        pad = self._declared_pad
        if pad is None or pad < 0:
            ends = {row[-1] for row in rows}
            pad = next(i for i in itertools.count() if i not in ends)
        self.model.config.get_text_config().pad_token_id = pad
        return int(pad)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask).logits


class RewardModel(_Classifier):
    """The logit of a classifier with one label, such as RM-Mistral-7B, for a prompt and its completion.

    `chat_template` is a Jinja template in place of the model's own. `options` are `NeuralReward`'s.
    """

    worst = -50.0

    def __init__(self, name: str, chat_template: str | None = None, **options: Any) -> None:
        super().__init__(name, **options)
        require(
            self.config.num_labels == 1,
            f"{name} has {self.config.num_labels} labels, not one: use the reward `classifier`.",
        )
        self.tokenizer.chat_template = chat_template or self.tokenizer.chat_template
        require(self.tokenizer.chat_template, f"{name} has no chat template: set the reward's chat_template.")

    def score(self, samples: list[Sample]) -> list[float]:
        plain = as_plain_text(self.tokenizer)
        chats = [[m | {"content": plain(m["content"])} for m in sample.chat] for sample in samples]
        texts: Any = self.tokenizer.apply_chat_template(chats, tokenize=False)
        # The tokenizer adds BOS if the model uses one, so a template that spells it out would double it.
        bos = self.tokenizer.bos_token
        if self.tokenizer("a").input_ids[:1] == [self.tokenizer.bos_token_id]:
            texts = [text.removeprefix(bos) for text in texts]
        rows = self.tokenizer(texts, verbose=False).input_ids
        return self.run([keep_end(ids, self.limit) for ids in rows])[:, 0].tolist()


class TextClassifier(_Classifier):
    """The probability that a completion has `label` or, with `avoid`, that it has not.

    Text beyond the model's length is read in overlapping windows, and the worst of them counts.
    `options` are `NeuralReward`'s.
    """

    def __init__(
        self, name: str, label: str, avoid: bool = False, dtype: str = "float32", **options: Any
    ) -> None:
        super().__init__(name, dtype=dtype, **options)
        labels = {str(text).lower(): int(index) for index, text in self.config.id2label.items()}
        require(
            str(label).lower() in labels,
            f"{name} has no label {label!r}, only: {', '.join(self.config.id2label.values()):.300}.",
        )
        self.index, self.avoid = labels[str(label).lower()], avoid

    def score(self, samples: list[Sample]) -> list[float]:
        encoded = self.tokenizer(
            [sample.text for sample in samples],
            truncation=True,
            max_length=self.limit,
            stride=int(self.limit * WINDOW_OVERLAP),
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )
        logits = self.run(encoded.input_ids)
        independent = self.config.problem_type == "multi_label_classification" or logits.shape[1] == 1
        chances = (logits.sigmoid() if independent else logits.softmax(1))[:, self.index]
        owners = torch.tensor(encoded.overflow_to_sample_mapping)
        scores = chances.new_ones(len(samples))
        return scores.scatter_reduce(0, owners, 1 - chances if self.avoid else chances, "amin").tolist()
