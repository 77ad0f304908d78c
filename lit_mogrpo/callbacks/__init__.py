"""Lightning callbacks. `Advantage`, `SpecSampler` and `RewardMonitor` work in any LightningModule."""

from lit_mogrpo.callbacks.advantage import (
    Advantage,
    BalancedAdvantage,
    DrGRPOAdvantage,
    GDPOAdvantage,
    GRPOAdvantage,
    MOGRPOAdvantage,
)
from lit_mogrpo.callbacks.best import BestCheckpoint
from lit_mogrpo.callbacks.checkpoint import LastCheckpoint
from lit_mogrpo.callbacks.completion_log import CompletionLog
from lit_mogrpo.callbacks.monitor import RewardMonitor
from lit_mogrpo.callbacks.progress import RewardProgressBar
from lit_mogrpo.callbacks.samplers import ColumnSpec, DirichletSpec, FixedSpec, ProfileSpec, ScheduledSpec
from lit_mogrpo.callbacks.signals import StopOnSignal
from lit_mogrpo.callbacks.spec import SpecSampler
from lit_mogrpo.callbacks.summary import RunSummary

__all__ = [
    "Advantage",
    "BalancedAdvantage",
    "BestCheckpoint",
    "ColumnSpec",
    "CompletionLog",
    "DirichletSpec",
    "DrGRPOAdvantage",
    "FixedSpec",
    "GDPOAdvantage",
    "GRPOAdvantage",
    "LastCheckpoint",
    "MOGRPOAdvantage",
    "ProfileSpec",
    "RewardMonitor",
    "RewardProgressBar",
    "RunSummary",
    "ScheduledSpec",
    "SpecSampler",
    "StopOnSignal",
]
