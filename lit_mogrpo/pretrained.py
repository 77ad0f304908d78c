"""Loading transformers models whole, and choosing where they run."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from lit_mogrpo.errors import InputError, loading, require

DTYPES = ("auto", "float32", "bfloat16", "float16")


def optional_file(name: str, file: str) -> Path | None:
    """A file of a model's folder or Hub repository, if it has one of that name."""
    from transformers.utils import cached_file

    with loading(name):
        found = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return None if found is None else Path(found)


def read_tokenizer(name: str, what: str, config: Any = None) -> Any:
    """Without its files, transformers makes up a tokenizer to which all words are the same."""
    from transformers import AutoTokenizer

    with loading(what):
        tokenizer = AutoTokenizer.from_pretrained(name, config=config)
    require(tokenizer("a").input_ids != tokenizer("e").input_ids, f"{what} has no tokenizer files.")
    return tokenizer


def exact_attention(config: Any) -> str | None:
    """For `attn_implementation`. The default attention has no soft-capping, which eager attention applies."""
    return "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None


def load_exactly(
    kind: Any, name: str, optional: Collection[str] = (), **options: Any
) -> tuple[Any, set[str]]:
    """`kind.from_pretrained(name)`, and which of the `optional` weights the checkpoint lacks.

    Left to itself, transformers answers a checkpoint that does not fit with random weights and a warning.
    """
    with loading(name):
        model, info = kind.from_pretrained(
            name, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    problems = {
        "lacks": set(info["missing_keys"]) - set(optional),
        "has the unexpected": set(info["unexpected_keys"]),
        "has another shape for": {key for key, *_ in info["mismatched_keys"]},
    }
    found = [f"{words} {', '.join(sorted(keys)[:3])}" for words, keys in problems.items() if keys]
    require(not found, f"{name} is not a checkpoint of {type(model).__name__}: it {'; it '.join(found)}.")
    return model, set(info["missing_keys"])


def choose_device(device: str | torch.device, auto: torch.device | None = None) -> torch.device:
    """`device`, checked. For "auto" it is `auto`, or else the GPU if there is one."""
    if device == "auto":
        return auto or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]:.200}") from error


def choose_dtype(dtype: str, device: torch.device) -> torch.dtype:
    """For "auto", bfloat16 on a GPU that has it, and float32 elsewhere."""
    require(dtype in DTYPES, f"A dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    if dtype != "auto":
        return getattr(torch, dtype)
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float32
