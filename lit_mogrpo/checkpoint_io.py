"""Writing and reading checkpoint files."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_mogrpo.errors import loading
from lit_mogrpo.files import whole_file


class WholeCheckpointIO(TorchCheckpointIO):
    """A file appears whole or not at all, and neither writing nor reading makes a copy of it in memory."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with whole_file(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        with loading(f"the checkpoint {path}"):
            return torch.load(path, "cpu", weights_only=weights_only is not False, mmap=os.name != "nt")
