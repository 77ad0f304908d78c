"""What a module needs done with its weights, under DeepSpeed's ZeRO."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn

from lit_mogrpo.distributed.backend import Backend, M
from lit_mogrpo.distributed.zero_state import gathered, is_sharded


class ZeroBackend(Backend):
    """In bfloat16 the modules hold rounded weights, and the optimizer the float32 masters."""

    def __init__(self, trainer: Trainer, max_grad_norm: float | None) -> None:
        super().__init__(trainer, max_grad_norm)
        # Gradients never appear on the parameters, so only DeepSpeed can clip them.
        self.strategy.config["gradient_clipping"] = max_grad_norm or 0.0
        self.dtype = torch.bfloat16 if trainer.precision == "bf16-mixed" else torch.float32

    @contextmanager
    def loading(self) -> Iterator[None]:
        from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

        # While this object lives, every model that transformers loads is sharded, reward models too.
        signal = HfDeepSpeedConfig(self.strategy.complete_config())
        try:
            yield
        finally:
            unset_hf_deepspeed_config()
            del signal

    def place(self, model: M) -> M:
        for parameter in model.parameters():
            if parameter.requires_grad and parameter.dtype != self.dtype:
                self.strategy.masters[parameter] = parameter.data
            # Unlike model.to(dtype), this leaves the rotary frequencies alone.
            parameter.data = parameter.data.to(self.dtype)
        return model.to(self.strategy.root_device)

    def start_from(self, model: nn.Module, unrounded: nn.Module) -> None:
        self.strategy.masters |= zip(
            model.parameters(), (p.data for p in unrounded.parameters()), strict=True
        )

    def copy_parameter(self, parameter: Any) -> nn.Parameter:
        with gathered([parameter]):
            twin = super().copy_parameter(parameter)
        if is_sharded(parameter):
            parameter.convert_to_zero_parameters([twin])
        return twin

    @contextmanager
    def whole(self, model: nn.Module) -> Iterator[None]:
        if self.strategy.engine is not None and self.strategy.zero_stage_3:
            # The last pass leaves gathers in flight for a next one.
            self.strategy.engine.empty_partition_cache()
        with gathered(model.parameters()), _without_deepspeed_hooks(model):
            yield

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        self.strategy.engine.set_gradient_accumulation_boundary(last)
        self.strategy.has_gradient = True
        return nullcontext()

    def update(self, policy: nn.Module, step: Callable[[], Any]) -> Tensor:
        had_gradient = self.strategy.has_gradient
        step()
        norm = float(self.strategy.engine.get_global_grad_norm()) if had_gradient else 0.0
        # DeepSpeed spells a norm that is not finite -1.
        return torch.tensor(norm if norm >= 0 else torch.nan, device=self.strategy.root_device)

    def state(self, model: nn.Module) -> dict[str, Tensor]:
        return self.strategy.full_state(model)


@contextmanager
def _without_deepspeed_hooks(model: nn.Module) -> Iterator[None]:
    """They would release each layer after its pass and gather it again, which needs all ranks in step."""
    kinds = ("_forward_pre_hooks", "_forward_hooks")
    saved = [(module, kind, getattr(module, kind)) for module in model.modules() for kind in kinds]
    try:
        for module, kind, hooks in saved:
            kept = ((key, hook) for key, hook in hooks.items() if not hook.__module__.startswith("deepspeed"))
            setattr(module, kind, OrderedDict(kept))
        yield
    finally:
        for module, kind, hooks in saved:
            setattr(module, kind, hooks)
