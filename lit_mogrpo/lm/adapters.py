"""LoRA adapters, through peft."""

from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.utils import find_adapter_config_file

from lit_mogrpo.errors import loading, require
from lit_mogrpo.options import LoRAOptions


def adapter_base(name: str) -> str | None:
    """The model that `name` adapts, if it is a peft adapter."""
    with loading(f"model.name={name}"):
        if find_adapter_config_file(name) is None:
            return None
        from peft import PeftConfig

        config = PeftConfig.from_pretrained(name)
    require(
        not config.is_prompt_learning,
        f"{name} is a learnt prompt, and only adapters like LoRA are supported.",
    )
    require(config.base_model_name_or_path, f"The adapter {name} does not name its base model.")
    return config.base_model_name_or_path


def new_adapter(model: PreTrainedModel, options: LoRAOptions, seed: int) -> Any:
    """A PeftModel that starts out equal to `model`, and the same on every rank."""
    from peft import LoraConfig, get_peft_model

    config: Any = LoraConfig(
        task_type="CAUSAL_LM",
        r=options.rank or 1,
        target_modules=options.target_modules or "all-linear",
    )
    config.lora_alpha = options.alpha or options.rank
    names = [name for name, _ in model.named_modules()]
    for target in options.target_modules or ():
        require(
            any(f".{name}".endswith(f".{target}") for name in names),
            f"lora.target_modules names {target!r}, but {type(model).__name__} has no such layer.",
        )
    with torch.random.fork_rng([]), loading("the adapter"):
        torch.manual_seed(seed)
        adapted: Any = get_peft_model(model, config)
    if (base := Path(str(model.name_or_path))).exists():
        # The adapter must find its base from any working directory.
        adapted.peft_config["default"].base_model_name_or_path = str(base.resolve())
    return adapted


def load_adapter(model: PreTrainedModel, name: str) -> Any:
    """A trainable PeftModel. peft itself would only warn of weights that it cannot place."""
    from peft import PeftConfig, get_peft_model

    with loading(f"model.name={name}"):
        adapted: Any = get_peft_model(model, _trainable(PeftConfig.from_pretrained(name)))
        result = adapted.load_adapter(name, "default", is_trainable=True, torch_device="cpu")
    unplaced = [*result.missing_keys, *result.unexpected_keys]
    require(not unplaced, f"The adapter {name} does not fit its base model, as at {unplaced[:1]}.")
    return adapted


def switch_off_adapter(model: torch.nn.Module) -> None:
    from peft.tuners.tuners_utils import BaseTunerLayer

    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            layer.enable_adapters(False)


def is_plain_lora(layer: Any) -> bool:
    """Whether it computes `base(x) + scale * B(A(x))` and no more, unlike DoRA and other variants."""
    return (
        (type(layer).__module__, type(layer).__name__) == ("peft.tuners.lora.layer", "Linear")
        and len(layer.lora_A) == 1
        and list(layer.lora_A) == layer.active_adapters
        and not (
            layer.lora_variant or layer.merged or layer.disable_adapters or any(layer.lora_bias.values())
        )
    )


def lora_factors(layer: Any) -> tuple[torch.nn.Linear, torch.nn.Linear, float]:
    """A, B and the scale of a plain LoRA."""
    (name,) = layer.active_adapters
    return layer.lora_A[name], layer.lora_B[name], layer.scaling[name]


def merge(adapted: Any) -> PreTrainedModel:
    """The base model with the adapter added in. Tied layers are parted if one of them is adapted."""
    model = adapted.get_base_model()
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    embedding, head = (getattr(end, "base_layer", end) for end in ends)
    if (embedding, head) != ends and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
    return adapted.merge_and_unload()


def _trainable(config: Any) -> Any:
    config.inference_mode = False
    return config
