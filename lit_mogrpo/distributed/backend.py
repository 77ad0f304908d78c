"""What a module needs done with its weights, where every rank holds all of them."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class Backend:
    """For one device and for DDP. Any method may be a collective, which all ranks must call."""

    dtype = torch.float32
    """To load weights in."""

    def __init__(self, trainer: Trainer, max_grad_norm: float | None) -> None:
        self.strategy: Any = trainer.strategy
        self.max_grad_norm = max_grad_norm
        self._replicated, self._has_gradient = isinstance(self.strategy, DDPStrategy), False

    def loading(self) -> AbstractContextManager[Any]:
        """Around `from_pretrained` of the policy, and of nothing else."""
        return nullcontext()

    def place(self, model: M) -> M:
        """Put a model on its device, in the dtypes that it is to run in."""
        if self.strategy.precision_plugin.precision == "bf16-mixed":
            # Autocast rounds these on every use, so keeping them rounded changes nothing but the memory.
            embeddings = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
            for module in model.modules():
                if type(module) is nn.Linear and id(module.weight) not in embeddings:
                    for parameter in (p for p in module.parameters() if not p.requires_grad):
                        parameter.data = parameter.data.bfloat16()
        return model.to(self.strategy.root_device)

    def start_from(self, model: nn.Module, unrounded: nn.Module) -> None:
        """Where loading in `dtype` has rounded `model`, train the weights of its twin `unrounded`."""

    def frozen_copy(self, policy: M) -> M:
        """A reference that shares the weights which the policy does not train."""
        memo = {id(p): self.copy_parameter(p) if p.requires_grad else p for p in policy.parameters()}
        return self.place(copy.deepcopy(policy, memo))

    def copy_parameter(self, parameter: nn.Parameter) -> nn.Parameter:
        return nn.Parameter(parameter.detach().clone(), requires_grad=False)

    def whole(self, model: nn.Module) -> AbstractContextManager[Any]:
        """Within it, `model` runs without gradient on this rank alone, as often as the rank likes."""
        return nullcontext()

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Around each of an update's passes, of which all ranks make as many. Gradients are averaged."""
        self._has_gradient = True
        return self.strategy.block_backward_sync() if self._replicated and not last else nullcontext()

    def update(self, policy: nn.Module, step: Callable[[], Any]) -> Tensor:
        """Clip the gradient, `step` and clear it. Returns its norm before clipping."""
        if not self._has_gradient:
            policy.zero_grad()  # On zeros, unlike on None, Adam would go on by its momentum.
        self._has_gradient = False
        parameters = list(policy.parameters())
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self.max_grad_norm:
            nn.utils.clip_grads_with_norm_(parameters, self.max_grad_norm, norm)
        if norm.isfinite():
            step()
        # DDP keeps its buckets in any case, and new gradients would be a second copy.
        policy.zero_grad(set_to_none=not self._replicated)
        return norm

    def state(self, model: nn.Module) -> dict[str, Tensor]:
        """On rank 0, the state dict, with what is trained in float32."""
        return model.state_dict()
