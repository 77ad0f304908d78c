"""Settings of a run, checked when they are made. Each class is one section of the Hydra config."""

import math
from dataclasses import dataclass, field

from lit_mogrpo.errors import require

MAX_LAYERS, MAX_WIDTH = 32, 8192


def _at_least(name: str, value: float | None, minimum: float) -> None:
    require(value is None or minimum <= value < math.inf, f"{name} must be at least {minimum}, not {value}.")


def _positive(name: str, value: float | None) -> None:
    require(value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}.")


def _one_of(name: str, value: str, *choices: str) -> None:
    require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}.")


@dataclass
class ModelOptions:
    """Which language model to train, and how it is run."""

    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompt_format: str = "auto"
    gradient_checkpointing: bool = False
    micro_batch_tokens: int | None = None
    cuda_paths: list[str] | None = None

    def __post_init__(self) -> None:
        _one_of("model.prompt_format", self.prompt_format, "auto", "chat", "plain")
        _at_least("model.micro_batch_tokens", self.micro_batch_tokens, 1)
        paths = self.cuda_paths or ()
        for path in paths:
            _one_of("Each of model.cuda_paths", path, "graphs", "compile", "flex")
        require("graphs" in paths or "compile" not in paths, "In model.cuda_paths, compile needs graphs.")

    def check_device(self, kind: str) -> None:
        require(kind == "cuda" or not self.cuda_paths, f"model.cuda_paths needs a CUDA device, not {kind}.")


@dataclass
class LoRAOptions:
    """Training a low-rank adapter in place of the weights. An adapter in `model.name` has its own shape."""

    rank: int | None = None
    alpha: float | None = None
    target_modules: list[str] | None = None
    merge: bool = False

    def __post_init__(self) -> None:
        _at_least("lora.rank", self.rank, 1)
        _positive("lora.alpha", self.alpha)
        require(
            self.rank is not None or (self.alpha is None and self.target_modules is None),
            "lora.alpha and lora.target_modules shape a new adapter, which needs lora.rank.",
        )


@dataclass
class PolicyOptions:
    """The network of a control task: the widths of its hidden layers, and a saved one to start from."""

    name: str | None = None
    hidden: list[int] = field(default_factory=lambda: [64, 64, 64])

    def __post_init__(self) -> None:
        require(
            len(self.hidden) <= MAX_LAYERS and all(1 <= width <= MAX_WIDTH for width in self.hidden),
            f"model.hidden must list at most {MAX_LAYERS} widths from 1 to {MAX_WIDTH}, not {self.hidden}.",
        )


@dataclass
class _GroupOptions:
    group_size: int = 8
    val_group_size: int = 1

    def __post_init__(self) -> None:
        require(
            self.group_size >= 2,
            f"rollout.group_size is {self.group_size}, but an advantage compares the samples of a group "
            "with each other: use at least 2.",
        )
        _at_least("rollout.val_group_size", self.val_group_size, 1)


@dataclass
class EpisodeOptions(_GroupOptions):
    """How a control task's episodes are played."""

    val_greedy: bool = False


@dataclass
class RolloutOptions(_GroupOptions):
    """How completions are sampled. The model's own generation_config.json has no say in it."""

    max_new_tokens: int = 96
    temperature: float = 0.7
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _at_least("rollout.max_new_tokens", self.max_new_tokens, 1)
        _positive("rollout.temperature", self.temperature)
        _at_least("rollout.top_k", self.top_k, 1)
        require(0 < self.top_p <= 1, f"rollout.top_p must be above 0 and at most 1, not {self.top_p}.")


@dataclass
class ScoringOptions:
    """What happens when a reward does not answer."""

    timeout: float | None = 600.0
    on_timeout: str = "error"

    def __post_init__(self) -> None:
        _positive("scoring.timeout", self.timeout)
        _one_of("scoring.on_timeout", self.on_timeout, "error", "missing")


@dataclass
class LossOptions:
    """The clipped objective and its KL penalty."""

    beta: float = 0.04
    clip_low: float = 0.2
    clip_high: float = 0.2
    normalizer: str = "sequence"
    passes: int = 1
    mask_truncated: bool = False

    def __post_init__(self) -> None:
        _at_least("loss.beta", self.beta, 0)
        require(0 <= self.clip_low <= 1, f"loss.clip_low must be between 0 and 1, not {self.clip_low}.")
        _at_least("loss.clip_high", self.clip_high, 0)
        _one_of("loss.normalizer", self.normalizer, "sequence", "token", "constant")
        _at_least("loss.passes", self.passes, 1)


@dataclass
class OptimizerOptions:
    """AdamW, its learning-rate schedule and gradient clipping."""

    lr: float = 1e-5
    beta1: float = 0.9
    beta2: float = 0.99
    weight_decay: float = 0.0
    max_grad_norm: float | None = 1.0
    schedule: str = "constant"
    warmup_steps: int = 0

    def __post_init__(self) -> None:
        _at_least("optimizer.lr", self.lr, 0)
        for name, value in (("beta1", self.beta1), ("beta2", self.beta2)):
            require(0 <= value < 1, f"optimizer.{name} must be at least 0 and below 1, not {value}.")
        _at_least("optimizer.weight_decay", self.weight_decay, 0)
        _positive("optimizer.max_grad_norm", self.max_grad_norm)
        _one_of("optimizer.schedule", self.schedule, "constant", "linear", "cosine")
        _at_least("optimizer.warmup_steps", self.warmup_steps, 0)


@dataclass
class MonitorOptions:
    """Whether a run has a `RewardMonitor`, and whether that may end it."""

    enabled: bool = True
    stop: bool = False

    def __post_init__(self) -> None:
        require(self.enabled or not self.stop, "monitor.stop needs monitor.enabled=true.")


@dataclass
class CheckpointOptions:
    """How often a run saves its state, and whether it keeps its best validation too."""

    every_n_steps: int | None = 100
    best: bool = True

    def __post_init__(self) -> None:
        _at_least("checkpoint.every_n_steps", self.every_n_steps, 1)


@dataclass
class StrategyOptions:
    """How ranks share the work. `auto` is DDP if there are several."""

    name: str = "auto"
    offload_optimizer: bool = False
    offload_parameters: bool = False

    def __post_init__(self) -> None:
        _one_of("strategy", self.name, "auto", "ddp", "zero1", "zero2", "zero3")
        require(
            self.name.startswith("zero") or not (self.offload_optimizer or self.offload_parameters),
            "Offloading needs strategy=zero1, zero2 or zero3.",
        )
