"""A transformers causal model as a policy, on the fastest path that is right for it."""

import copy
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lit_mogrpo.errors import InputError, require
from lit_mogrpo.lm.activations import forgetting
from lit_mogrpo.lm.attention import IMPLEMENTATION
from lit_mogrpo.lm.blocks import BlockLayout
from lit_mogrpo.lm.decoding import decode_padded, decode_shared, decode_static, run_backbone
from lit_mogrpo.lm.flex import FlexLayout
from lit_mogrpo.lm.graphs import Graphs
from lit_mogrpo.lm.head import Head
from lit_mogrpo.lm.layers import use_lean_layers
from lit_mogrpo.lm.memory import release_freed_memory
from lit_mogrpo.lm.packing import Example, Pack, make_packs
from lit_mogrpo.lm.probe import STEPS, Probe, in_float32
from lit_mogrpo.lm.sampling import Sampler
from lit_mogrpo.lm.tree import PrefixTree
from lit_mogrpo.lm.weights import decoding_weights
from lit_mogrpo.options import RolloutOptions
from lit_mogrpo.types import Rollout

LARGE_ROLLOUT = 4096
"""Tokens, past which a cache and the training passes fit badly into the holes that the other leaves."""

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_TRAINING_NOISE = re.compile(r"dropout|pdrop|layerdrop")


class LanguagePolicy(nn.Module):
    """Samples from and scores with `model`, whose dropout it turns off. `adapted` is the PeftModel around it.

    Architectures differ in ways that no config states, so each shortcut is tried on a few tokens against the
    model's own forward pass, and used only if it gives the same log-probs:

    - The lean layers. Without them, each layer runs its own code.
    - `head`: projecting to the vocabulary in chunks. Without it, a pack's logits are held whole.
    - `shares_prefixes`: prefix trees and the group cache. Without it, rows are padded.
    - `pads_left`: sampling prompts of unlike length together on the padded path.
    - `caches`: the model's own cache, on the padded path.
    """

    def __init__(self, model: PreTrainedModel, adapted: Any = None, cuda_paths: Collection[str] = ()) -> None:
        super().__init__()
        self.model: Any = model
        # Not a submodule, which would list every weight twice.
        self._adapted = (adapted,)
        self.source_config = copy.deepcopy(model.config)
        self.head: Head | None = None
        self.shares_prefixes = self.pads_left = False
        self.caches = True
        self.cuda_paths: Collection[str] = ()
        self._graphs = Graphs()
        self.eval()
        with torch.no_grad(), in_float32(model):
            probe = Probe(model)
            _disable_dropout(model)
            self._choose_paths(probe)
        name = type(model).__name__
        require(
            not cuda_paths or self.shares_prefixes, f"{name} cannot share prefixes: drop model.cuda_paths."
        )
        require(
            "graphs" not in cuda_paths or _has_fixed_shapes(model),
            f"{name}'s pass depends on its data in ways that no graph can hold: use model.cuda_paths=[flex].",
        )
        self.cuda_paths = cuda_paths

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Routers add jitter in train mode. Zeroing it would change some in eval mode too.
        for module in self.modules():
            if any("jitter" in name and value for name, value in vars(module).items()):
                module.training = False
        return self

    def sample(
        self,
        prompts: Sequence[list[int]],
        uniforms: Tensor,
        options: RolloutOptions,
        eos_ids: Collection[int],
    ) -> Rollout:
        """G completions of up to T tokens for each of B prompts, decided by `uniforms[B, G, T]`."""
        sampler = Sampler(uniforms.to(self.model.device), options, eos_ids)
        large = uniforms.numel() > LARGE_ROLLOUT
        if large:
            release_freed_memory(self.model.device)
        # A few steps do not repay copying the weights.
        with self.decoding(copies=sampler.max_steps > STEPS, lasting=large), torch.inference_mode():
            if "graphs" in self.cuda_paths and self.head is not None:
                compiled = "compile" in self.cuda_paths
                with torch.cuda.device_of(self.head.linear.weight):
                    decode_static(self.model, self.head, prompts, sampler, self._graphs, compiled)
            elif self.shares_prefixes and self.head is not None:
                decode_shared(self.model, self.head, prompts, sampler)
            elif self.pads_left:
                decode_padded(self.model, prompts, sampler)
            else:
                for group, prompt in enumerate(prompts):
                    decode_padded(self.model, [prompt], sampler, group, self.caches)
        if large:
            release_freed_memory(self.model.device)
        return sampler.rollout()

    @contextmanager
    def decoding(self, copies: bool = True, lasting: bool = True) -> Iterator[None]:
        """Within it the policy can only `sample`, and its calls share the preparing of the weights."""
        training = self.training
        self.eval()
        try:
            join = "graphs" in self.cuda_paths
            with (
                decoding_weights(self.model, join, lasting)
                if copies and self.shares_prefixes
                else nullcontext()
            ):
                yield
        finally:
            self.train(training)

    def packs(self, examples: Sequence[Example], budget: int | None = None) -> list[Pack]:
        return make_packs(examples, budget, self.shares_prefixes, self.model.device)

    def forward(self, pack: Pack, temperature: float) -> Tensor:
        """[N], the log-probability of each of the pack's targets."""
        inputs = pack.inputs
        if self.head is None:
            logits = self.model(input_ids=inputs, use_cache=False).logits.flatten(0, 1)[pack.rows]
            return -nn.functional.cross_entropy(logits.float() / temperature, pack.targets, reduction="none")
        if isinstance(inputs, PrefixTree):
            layout = FlexLayout(inputs) if "flex" in self.cuda_paths else BlockLayout(inputs)
            with forgetting():
                hidden = run_backbone(self.model, inputs.tokens[None], inputs.positions[None], layout)
        else:
            hidden = self.model.base_model(input_ids=inputs, use_cache=False).last_hidden_state.flatten(0, 1)
        return self.head.log_probs(hidden, pack.rows, pack.targets, temperature)

    @property
    def saved(self) -> Any:
        """The module whose state dict `save` takes."""
        return self._adapted[0] or self.model

    def save(self, folder: Path, state: dict[str, Tensor] | None = None) -> None:
        """Write the adapter, or else a plain Hugging Face model with the dropout settings it came with."""
        if self._adapted[0] is not None:
            return self.saved.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
        self.model.save_pretrained(folder, state_dict=state)
        self.source_config.architectures = self.model.config.architectures
        self.source_config.dtype = torch.float32
        self.source_config.save_pretrained(folder)

    def _choose_paths(self, probe: Probe) -> None:
        model = self.model
        lean = use_lean_layers(model)
        if not probe.passes(self._probe_scoring):
            for layer in lean:
                del layer.forward

        self.head = Head.of(model)
        if type(self.head.linear) is not nn.Linear or not probe.passes(self._probe_scoring):
            self.head = None

        layer_types = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
        attention_only = layer_types <= _ATTENTION_LAYERS
        if self.head is not None and attention_only and model._can_set_attn_implementation():
            own_attention = model.config._attn_implementation
            model.set_attn_implementation(IMPLEMENTATION)
            self.shares_prefixes = True
            if probe.passes(self._probe_scoring) and probe.passes(self._probe_sampling):
                return
            self.shares_prefixes = False
            model.set_attn_implementation(own_attention)

        for pads_left, caches in ((True, True), (False, True), (False, False)):
            self.pads_left, self.caches = pads_left, caches
            if probe.passes(self._probe_sampling) and probe.passes(self._probe_scoring):
                return
        raise InputError(f"{type(model).__name__} cannot be trained: no path reproduces its own log-probs.")

    def _probe_scoring(self, probe: Probe) -> Tensor:
        (pack,) = self.packs(probe.examples)
        return self(pack, 1.0)[pack.steps.argsort()]

    def _probe_sampling(self, probe: Probe) -> Tensor:
        return self.sample(probe.prompts, probe.uniforms, RolloutOptions(temperature=1.0), ()).log_probs


def _has_fixed_shapes(model: Any) -> bool:
    """Experts are given as many tokens as chose them, and some RoPEs look at the last position."""
    rope = str(getattr(model.config.get_text_config(), "rope_parameters", None))
    experts = any("experts" in name for name, _ in model.named_modules())
    return model._can_compile_fullgraph and not (experts or "dynamic" in rope or "longrope" in rope)


def _disable_dropout(model: nn.Module) -> None:
    """Training passes need train mode for gradient checkpointing, but must see the policy that sampled."""
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.p = 0.0
        for holder in (module, getattr(module, "config", module)):
            for name, value in list(vars(holder).items()):
                if isinstance(value, float) and _TRAINING_NOISE.search(name):
                    setattr(holder, name, 0.0)
