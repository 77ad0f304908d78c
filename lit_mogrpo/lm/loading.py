"""Reading a model's parts from the Hugging Face Hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from lit_mogrpo.errors import InputError, require


def load_tokenizer(name: str) -> tuple[Any, int | None]:
    """The tokenizer, and how many positions the model has if it says so. No weights are read."""
    with _loading(name):
        config = AutoConfig.from_pretrained(name).get_text_config()
        tokenizer = AutoTokenizer.from_pretrained(name)
    require(tokenizer("a").input_ids, f"model.name={name} has no tokenizer files.")
    rope = getattr(config, "rope_parameters", None) or {}
    # Past its original length LongRoPE changes frequencies for the whole batch, so that a text's
    # log-probs would depend on the texts beside it.
    if rope.get("rope_type") == "longrope":
        return tokenizer, rope["original_max_position_embeddings"]
    return tokenizer, getattr(config, "max_position_embeddings", None)


def load_model(name: str) -> PreTrainedModel:
    """The model in float32, whatever it was saved in: half precision would round small updates away."""
    with _loading(name):
        # The default attention has no soft-capping, which eager attention applies.
        capped = getattr(AutoConfig.from_pretrained(name).get_text_config(), "attn_logit_softcapping", None)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=torch.float32,
            attn_implementation="eager" if capped else None,
            output_loading_info=True,
        )
    model, info = loaded
    missing = sorted(info["missing_keys"])
    require(not missing, f"model.name={name} is not a whole causal language model: it lacks {missing[:3]}.")
    return model


def eos_ids(tokenizer: Any, model: Any) -> set[int]:
    """Every id that the tokenizer, the model's config or its generation config says ends a text."""
    sources = (tokenizer, model.config.get_text_config(), model.generation_config)
    declared = [getattr(source, "eos_token_id", None) for source in sources]
    return {i for ids in declared if ids is not None for i in ([ids] if isinstance(ids, int) else ids)}


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load model.name={name}: {str(error).strip().splitlines()[0]}") from error
