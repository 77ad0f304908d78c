"""Saving the trained policy."""

from pathlib import Path
from typing import Any

from lit_mogrpo.callbacks.export import Export


class PolicyExport(Export):
    """When fitting ends, writes a `ControlModule`'s policy to a folder, for `ControlPolicy.load`."""

    def fill(self, folder: Path, module: Any, state: dict[str, Any]) -> None:
        module.policy.save(folder, state, module.env.name)
