"""Moving weights and Adam's state between ZeRO's shards and whole tensors."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_mogrpo.errors import require

MOMENTS = ("exp_avg", "exp_avg_sq")


def is_sharded(parameter: Tensor) -> bool:
    return hasattr(parameter, "ds_id")


@contextmanager
def gathered(parameters: Iterable[nn.Parameter], written_by: int | None = None) -> Iterator[None]:
    """Within it the parameters are whole. Changes last only if made on the rank `written_by`."""
    from deepspeed import zero

    whole = zero.GatheredParameters(list(filter(is_sharded, parameters)), modifier_rank=written_by)
    with torch.inference_mode(False), torch.no_grad(), whole:
        yield


class GatheringStrategy(DeepSpeedStrategy):
    """A checkpoint is gathered on rank 0, a tensor at a time, into the form that one device would write."""

    masters: dict[nn.Parameter, Tensor]
    """Unrounded weights for the optimizer to start from, once there is one."""
    _sharded: Any
    """The optimizer that DeepSpeed steps."""

    save_checkpoint = DDPStrategy.save_checkpoint
    load_checkpoint = DDPStrategy.load_checkpoint
    restore_checkpoint_after_setup = False
    lightning_restore_optimizer = True

    def full_state(self, model: nn.Module) -> dict[str, Tensor]:
        """On rank 0, the state dict with the masters of what is trained. Frozen weights may be empty."""
        masters = {id(p): self._gather(p) for p in model.parameters() if p.requires_grad}
        return {name: masters.get(id(t), t.detach()) for name, t in model.state_dict(keep_vars=True).items()}

    def lightning_module_state_dict(self) -> dict[str, Any]:
        module: Any = self.lightning_module
        return self.full_state(module)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        state = self.optimizers[0].state_dict()
        if step := float(next(iter(self._sharded.state.values()))["step"]):
            for index, parameter in enumerate(self._trained()):
                moments = {moment: self._gather(parameter, moment) for moment in MOMENTS}
                state["state"][index] = {"step": torch.tensor(step), **moments}
        return state

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        module: Any = self.lightning_module
        own, saved = module.state_dict(keep_vars=True), checkpoint["state_dict"]
        unlike = own.keys() ^ saved.keys()
        require(not unlike, f"The checkpoint is of another model: compare {sorted(unlike)[:1]}.")
        for name, tensor in own.items():
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter):
                with gathered([tensor], written_by=0):
                    tensor.copy_(saved[name])
            if tensor.requires_grad:
                self.masters[tensor] = saved[name]

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        (saved,) = checkpoint["optimizer_states"]
        self.optimizers[0].load_state_dict(saved | {"state": {}})
        step = max((float(state["step"]) for state in saved["state"].values()), default=0)
        for state in self._sharded.state.values():
            state["step"].fill_(step)
        for index, parameter in enumerate(self._trained()):
            for moment in MOMENTS if index in saved["state"] else ():
                self._scatter(parameter, saved["state"][index][moment], moment)

    def _trained(self) -> list[nn.Parameter]:
        return [parameter for group in self.optimizers[0].param_groups for parameter in group["params"]]

    def _gather(self, parameter: nn.Parameter, moment: str | None = None) -> Tensor:
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        whole = (
            safe_get_full_optimizer_state(parameter, moment)
            if moment
            else safe_get_full_fp32_param(parameter)
        )
        return whole.detach().to("cpu", copy=True) if self.is_global_zero else torch.empty(0)

    def _scatter(self, parameter: Any, whole: Tensor, moment: str | None = None) -> None:
        from deepspeed.utils import (
            safe_set_full_fp32_param,
            safe_set_full_optimizer_state,
            safe_set_local_fp32_param,
            safe_set_local_optimizer_state,
        )

        set_master, set_moment = safe_set_full_fp32_param, safe_set_full_optimizer_state
        if is_sharded(parameter):
            # The setters of whole tensors fail where the ranks do not divide a parameter evenly.
            set_master, set_moment = safe_set_local_fp32_param, safe_set_local_optimizer_state
            size = parameter.ds_tensor.numel()
            part = whole.flatten()[self.global_rank * size :][:size]
            whole = nn.functional.pad(part, (0, size - len(part)))
        if moment:
            set_moment(parameter, whole, moment)
        else:
            set_master(parameter, whole)
