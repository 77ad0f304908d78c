"""The maths, as functions of tensors. Imports torch alone."""

from lit_mogrpo.functional.advantage import (
    balanced_advantage,
    dr_grpo_advantage,
    gdpo_advantage,
    grpo_advantage,
    mo_grpo_advantage,
)
from lit_mogrpo.functional.groups import group_deviations, group_z_scores
from lit_mogrpo.functional.loss import clipped_loss, k3_kl, step_weights

__all__ = [
    "balanced_advantage",
    "clipped_loss",
    "dr_grpo_advantage",
    "gdpo_advantage",
    "group_deviations",
    "group_z_scores",
    "grpo_advantage",
    "k3_kl",
    "mo_grpo_advantage",
    "step_weights",
]
