"""Randomly initialised models in published shapes, with a tokenizer that reads a byte a token."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
SHAPES = {
    "tiny": ("qwen2", 2, 64, 128, 4, 2, 512),
    "0.5b": ("qwen2", 24, 896, 4864, 14, 2, 151936),
    "3b": ("qwen2", 36, 2048, 11008, 16, 2, 151936),
    "7b": ("mistral", 32, 4096, 14336, 32, 8, 32000),
}
_CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}{{ '>' if add_generation_prompt }}"


def save(shape: str, parent: Path, device: str, scores: bool = False) -> str:
    """The folder of a language model, or of a reward model, whose token 0 ends a text."""
    folder = parent / f"{shape}-{'reward' if scores else 'policy'}"
    if not (folder / "tokenizer.json").exists():
        kind, *sizes = SHAPES[shape]
        config = AutoConfig.for_model(kind, **dict(zip(_SIZES, sizes, strict=True)), num_labels=1)
        config.update(
            {"tie_word_embeddings": not scores, "eos_token_id": 0, "pad_token_id": 1, "bos_token_id": None}
        )
        torch.manual_seed(0)
        with torch.device(device):
            maker = AutoModelForSequenceClassification if scores else AutoModelForCausalLM
            maker.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        torch.cuda.empty_cache()
        words = ["<end>", "<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        words += (f"Ġw{i}" for i in range(len(words), config.vocab_size))
        core = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<pad>")
        tokenizer.chat_template = _CHAT
        tokenizer.save_pretrained(folder)
    return str(folder)
