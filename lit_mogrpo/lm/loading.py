"""Reading a model's parts from the Hugging Face Hub or from a folder."""

import hashlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from lit_mogrpo.errors import loading, require
from lit_mogrpo.lm.adapters import adapter_base, load_adapter, merge
from lit_mogrpo.pretrained import exact_attention, optional_file, read_tokenizer


def load_tokenizer(name: str) -> tuple[Any, int | None]:
    """The tokenizer, and how many positions the model has if it says so. No weights are read."""
    base = adapter_base(name)
    what = f"{base}, the base model of {name}" if base else f"model.name={name}"
    with loading(what):
        config = AutoConfig.from_pretrained(base or name)
    has_own = not base or optional_file(name, "tokenizer_config.json")
    tokenizer = read_tokenizer(name if has_own else str(base), what, config)
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    # Past its original length LongRoPE changes frequencies for the whole batch, so that a text's
    # log-probs would depend on the texts beside it.
    if rope.get("rope_type") == "longrope":
        return tokenizer, rope["original_max_position_embeddings"]
    return tokenizer, getattr(config, "max_position_embeddings", None)


def load_model(name: str, dtype: torch.dtype = torch.float32) -> PreTrainedModel:
    """The model in `dtype`, whatever it was saved in. An adapter is merged into its base model."""
    if base := adapter_base(name):
        return merge(load_adapter(load_model(base, dtype), name))
    with loading(f"model.name={name}"):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=dtype,
            attn_implementation=exact_attention(AutoConfig.from_pretrained(name)),
            output_loading_info=True,
            # The Hub's kernels would be swapped in at each change of mode, past the checks of `lm.probe`.
            use_kernels=False,
        )
    model, info = loaded
    missing = sorted(info["missing_keys"])
    require(not missing, f"model.name={name} is not a whole causal language model: it lacks {missing[:3]}.")
    return model


def stored_dtype(name: str) -> Any:
    return AutoConfig.from_pretrained(name).dtype


def weights_digest(weights: Iterable[Tensor]) -> str:
    """Of a sample of each tensor, rounded so that it is the same in every precision."""
    digest = hashlib.sha256()
    for tensor in weights:
        sample = tensor.detach().flatten()[:: max(1, tensor.numel() // 1021)]
        digest.update(sample.bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def eos_ids(tokenizer: Any, model: Any) -> set[int]:
    """Every id that the tokenizer, the model's config or its generation config says ends a text."""
    sources = (tokenizer, model.config.get_text_config(), model.generation_config)
    declared = [getattr(source, "eos_token_id", None) for source in sources]
    return {i for ids in declared if ids is not None for i in ([ids] if isinstance(ids, int) else ids)}
