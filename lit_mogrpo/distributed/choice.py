"""From settings to a strategy, and from a strategy to its backend."""

from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy, Strategy

from lit_mogrpo.distributed.backend import Backend
from lit_mogrpo.distributed.zero_backend import ZeroBackend
from lit_mogrpo.distributed.zero_strategy import ZeroStrategy, keep_deepspeed_on_the_cpu
from lit_mogrpo.errors import require
from lit_mogrpo.options import StrategyOptions


def choose_strategy(options: StrategyOptions, world_size: int, device: torch.device) -> Strategy | str:
    if device.type == "cpu":
        keep_deepspeed_on_the_cpu()
    if options.name.startswith("zero"):
        return ZeroStrategy(int(options.name[-1]), options.offload_optimizer, options.offload_parameters)
    if options.name == "ddp" or world_size > 1:
        # Some models have parts that text does not reach. The search also keeps the buckets from being
        # laid out anew after the first step, which would make a resumed run round differently.
        return DDPStrategy(find_unused_parameters=True, broadcast_buffers=False, gradient_as_bucket_view=True)
    return "auto"


def check_strategy(strategy: Any) -> None:
    stock_deepspeed = isinstance(strategy, DeepSpeedStrategy) and not isinstance(strategy, ZeroStrategy)
    require(
        isinstance(strategy, SingleDeviceStrategy | DDPStrategy) and not stock_deepspeed,
        f"{type(strategy).__name__} is not supported: use one device, DDP, or "
        "lit_mogrpo.distributed.ZeroStrategy(stage).",
    )


def choose_backend(trainer: Trainer, max_grad_norm: float | None) -> Backend:
    return (ZeroBackend if isinstance(trainer.strategy, ZeroStrategy) else Backend)(trainer, max_grad_norm)
