"""The bandit and MO-Gymnasium tasks."""

from lit_mogrpo.control.bandit import Bandit
from lit_mogrpo.control.environment import Environment, Transition
from lit_mogrpo.control.episodes import Episodes, play
from lit_mogrpo.control.export import PolicyExport
from lit_mogrpo.control.gym import GymEnvironment
from lit_mogrpo.control.module import ControlModule
from lit_mogrpo.control.policy import ControlPolicy

__all__ = [
    "Bandit",
    "ControlModule",
    "ControlPolicy",
    "Environment",
    "Episodes",
    "GymEnvironment",
    "PolicyExport",
    "Transition",
    "play",
]
