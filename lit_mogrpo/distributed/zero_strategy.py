"""Lightning's DeepSpeed strategy, on CPUs too, with checkpoints that any strategy and world size can read."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.states import TrainerFn
from lightning_utilities.core.imports import package_available
from torch.optim import Optimizer

from lit_mogrpo.checkpoint_io import WholeCheckpointIO
from lit_mogrpo.distributed.zero_state import MOMENTS, GatheringStrategy
from lit_mogrpo.errors import require

BUCKET = 2**24
"""Elements that are reduced or gathered at once. Lightning's default alone takes gigabytes."""


def keep_deepspeed_on_the_cpu() -> None:
    """Left to guess, it takes any GPU, and warns when it finds none. peft imports it too."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")


class ZeroStrategy(GatheringStrategy):
    """ZeRO for a `MOGRPOModule`. Stage 1 shards the optimizer, 2 the gradients too, and 3 the weights too.

    Offloading keeps a shard in the host's memory; that of the parameters needs stage 3. `options` are
    `DeepSpeedStrategy`'s.
    """

    def __init__(
        self,
        stage: int = 2,
        offload_optimizer: bool = False,
        offload_parameters: bool = False,
        **options: Any,
    ) -> None:
        require(package_available("deepspeed"), "ZeRO needs DeepSpeed: pip install 'lit_mogrpo[deepspeed]'.")
        require(stage in (1, 2, 3), f"ZeRO's stage is 1, 2 or 3, not {stage!r}.")
        require(
            not offload_parameters or (stage == 3 and offload_optimizer),
            "strategy.offload_parameters needs strategy=zero3 and strategy.offload_optimizer=true.",
        )
        if not torch.cuda.is_available():
            keep_deepspeed_on_the_cpu()
        sizes: dict[str, Any] = {
            "allgather_bucket_size": BUCKET,
            "reduce_bucket_size": BUCKET,
            "sub_group_size": 4 * BUCKET,
        }
        super().__init__(
            stage=stage,
            offload_optimizer=offload_optimizer,
            offload_parameters=offload_parameters,
            logging_batch_size_per_gpu=1,
            **sizes | options,
        )
        config: Any = self.config
        # torch's fused AdamW runs on the host too, and needs no compiler.
        config["zero_force_ds_cpu_optimizer"] = False
        if stage > 1:
            # At stage 1 this would swap in another optimizer altogether.
            config["data_types"] = {"grad_accum_dtype": "fp32"}
        if stage == 3:
            # By default a model under 1B would stay whole between its passes, and so would small layers.
            kept_whole = {"stage3_max_reuse_distance": 0, "stage3_param_persistence_threshold": 0}
            config["zero_optimization"] |= kept_whole | {"stage3_prefetch_bucket_size": BUCKET}
        self.checkpoint_io = WholeCheckpointIO()
        self.engine: Any = None
        self.has_gradient = False
        self.masters = {}

    def setup_environment(self) -> None:
        if self.root_device.type != "cpu":
            return super().setup_environment()
        import deepspeed

        require(
            deepspeed.get_accelerator().device_name() == "cpu",
            "To run DeepSpeed on the CPU of a machine with a GPU, set DS_ACCELERATOR=cpu.",
        )
        # Without this, DeepSpeed spends a minute compiling a faster all-reduce for CPUs.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.parallel_devices = [torch.device("cpu", index) for index in range(self.num_processes)]
        DDPStrategy.setup_environment(self)

    def complete_config(self) -> dict[str, Any]:
        self._init_config_if_needed()
        config: Any = self.config
        return config

    def model_sharded_context(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The module says what to shard. An adapter made under `zero.Init` would not be initialised."""
        return nullcontext()

    def init_deepspeed(self) -> None:
        """Only training needs an engine. Lightning keeps the module's own optimizer, for its schedule."""
        module: Any = self.lightning_module
        self.model_to_device()
        if module.trainer.state.fn != TrainerFn.FITTING:
            return
        require(self.engine is None, "A ZeroStrategy can fit once: resume from a checkpoint with a new one.")
        own, schedule = self._init_optimizers()
        require(type(own) is torch.optim.AdamW, "ZeroStrategy shards the state of AdamW alone.")
        groups = [group | {"params": list(group["params"])} for group in own.param_groups if group["params"]]
        self._sharded = torch.optim.AdamW(groups, fused=True)
        self.engine, _ = self._setup_model_and_optimizer(module, self._sharded)
        self._start_moments()
        while self.masters:
            self._scatter(*self.masters.popitem())
        self.model, self.optimizers = self.engine, [own]
        self.lr_scheduler_configs = [schedule] if schedule else []

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        optimizer.step()  # Its parameters have no gradients. This only tells the schedule that it was called.
        if self.has_gradient:
            self.has_gradient = False
            for group in self._sharded.param_groups:
                group["lr"] = optimizer.param_groups[0]["lr"]
            return super().optimizer_step(optimizer, closure, *args, **kwargs)

    def teardown(self) -> None:
        """The weights stay where the engine has them, for export and further validation."""
        self.precision_plugin.teardown()

    def _start_moments(self) -> None:
        """Make AdamW's state now. At the first step, DeepSpeed would link only the first group's to it."""
        zero = self.engine.optimizer
        for flat in (
            zero.fp32_partitioned_groups_flat if self.zero_stage_3 else zero.single_partition_of_fp32_groups
        ):
            moments = {moment: torch.zeros_like(flat) for moment in MOMENTS}
            self._sharded.state[flat] = {"step": flat.new_zeros(()), **moments}
        if not self.zero_stage_3:
            zero._lazy_init_hp_params_optimizer_state()
