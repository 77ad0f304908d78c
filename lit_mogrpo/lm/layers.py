"""Leaner forward passes for the layers that most models have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

from lit_mogrpo.linear import use_onednn
from lit_mogrpo.lm.activations import cheap
from lit_mogrpo.lm.adapters import is_plain_lora, lora_factors
from lit_mogrpo.lm.head import is_tied


def use_lean_layers(model: Any) -> list[nn.Module]:
    """Give layers a `forward` of their own, and return those. Deleting it undoes that.

    A norm or an MLP gets one only if its class has the very code of Llama's, as most have.
    """
    by_code = {_code(LlamaRMSNorm): _rms_norm, _code(LlamaMLP): _gated_mlp}
    lean: dict[nn.Module, Callable[..., Tensor]] = {}
    for layer in (module for module in model.modules() if "forward" not in vars(module)):
        if forward := _lora if is_plain_lora(layer) else by_code.get(_code(type(layer))):
            lean[layer] = forward
        elif layer is model.get_input_embeddings() and is_tied(model):
            lean[layer] = _tied_embedding
    for layer, forward in lean.items():
        vars(layer)["forward"] = partial(forward, layer)
    return [*lean, *use_onednn(model)]


def _code(kind: type[nn.Module]) -> Any:
    code = getattr(kind.forward, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


def _rms_norm(norm: Any, hidden_states: Tensor) -> Tensor:
    normalize = partial(F.rms_norm, normalized_shape=hidden_states.shape[-1:], eps=norm.variance_epsilon)
    return norm.weight * cheap(normalize, hidden_states)


def _gated_mlp(mlp: Any, x: Tensor) -> Tensor:
    return mlp.down_proj(cheap(torch.mul, cheap(mlp.act_fn.forward, mlp.gate_proj(x)), mlp.up_proj(x)))


def _tied_embedding(embedding: Any, ids: Tensor) -> Tensor:
    """Its few rows of gradient are added to the head's, which is dense."""
    return F.embedding(ids, embedding.weight, embedding.padding_idx, sparse=ids.is_cpu)


def _lora(layer: Any, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """B's product is scaled and added as it is made. A hook on B, such as ZeRO-3's, needs B to be called."""
    if is_plain_lora(layer) and not (arguments or keywords):
        down, up, scale = lora_factors(layer)
        if not (up._forward_pre_hooks or up._forward_hooks) and x.dtype == up.weight.dtype:
            base = layer.base_layer(x)
            return base.flatten(0, -2).addmm(down(x).flatten(0, -2), up.weight.T, alpha=scale).view_as(base)
    return type(layer).forward(layer, x, *arguments, **keywords)
