"""Lightning callbacks. `Advantage` and `SpecSampler` work in any LightningModule."""

from lit_mogrpo.callbacks.advantage import (
    Advantage,
    DrGRPOAdvantage,
    GDPOAdvantage,
    GRPOAdvantage,
    MOGRPOAdvantage,
)
from lit_mogrpo.callbacks.checkpoint import LastCheckpoint
from lit_mogrpo.callbacks.completion_log import CompletionLog
from lit_mogrpo.callbacks.progress import RewardProgressBar
from lit_mogrpo.callbacks.signals import StopOnSignal
from lit_mogrpo.callbacks.spec import FixedSpec, SpecSampler
from lit_mogrpo.callbacks.summary import RunSummary

__all__ = [
    "Advantage",
    "CompletionLog",
    "DrGRPOAdvantage",
    "FixedSpec",
    "GDPOAdvantage",
    "GRPOAdvantage",
    "LastCheckpoint",
    "MOGRPOAdvantage",
    "RewardProgressBar",
    "RunSummary",
    "SpecSampler",
    "StopOnSignal",
]
