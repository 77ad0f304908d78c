"""Saving the trained policy, in the form that its task has for it."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from torch import nn

from lit_mogrpo.errors import saving
from lit_mogrpo.files import whole_folder


class Export(Callback, ABC):
    """When fitting ends, writes a `MOGRPOModule`'s policy to `folder`. A subclass implements `fill`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    @abstractmethod
    def fill(self, folder: Path, module: Any, state: dict[str, Any]) -> None:
        """On rank 0, write the files, given the whole `state` of what is `saved`."""

    def saved(self, module: Any) -> nn.Module:
        return module.policy

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.export(pl_module)

    def export(self, module: Any) -> None:
        """Write the policy as it is now. All ranks must call it."""
        state = module.backend.state(self.saved(module))
        module.ranks.together(lambda: self.write(module, state) if module.trainer.is_global_zero else None)

    def write(self, module: Any, state: dict[str, Any]) -> None:
        with saving(self.folder), whole_folder(self.folder) as partial:
            self.fill(partial, module, state)
