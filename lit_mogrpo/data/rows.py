"""What every DataModule shares: rows in batches, of a size that a resumed run keeps."""

from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from lit_mogrpo.data.batches import batches
from lit_mogrpo.errors import require
from lit_mogrpo.types import Batch

Row = dict[str, Any]


class RowsDataModule(LightningDataModule):
    """A row stands for a group. `sizes` are a subclass's further counts, or None."""

    seed: int | None = None
    """Of the order of the training rows."""

    def __init__(self, batch_size: int, val_batch_size: int, **sizes: int | None) -> None:
        super().__init__()
        sizes = {name: size for name, size in sizes.items() if size is not None}
        for name, size in {"batch_size": batch_size, "val_batch_size": val_batch_size, **sizes}.items():
            require(
                type(size) is int and size >= 1, f"data.{name} must be a whole number from 1, not {size!r}."
            )
        self.batch_size, self.val_batch_size = batch_size, val_batch_size
        self.train_rows: list[Row] = []
        self.val_rows: list[Row] = []
        self.columns: list[str] = []
        self._resumed_step_size: int | None = None

    @property
    def prompts_per_step(self) -> int:
        """Over all ranks. A resumed run keeps its own, and so stays the same run on any number of them."""
        return self._resumed_step_size or self.batch_size * (self.trainer.world_size if self.trainer else 1)

    def state_dict(self) -> dict[str, Any]:
        return {"prompts_per_step": self.prompts_per_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed_step_size = state_dict["prompts_per_step"]

    def train_dataloader(self) -> DataLoader[Batch]:
        return batches(self.train_rows, self.columns, self.prompts_per_step, self.trainer, self.seed)

    def val_dataloader(self) -> DataLoader[Batch]:
        return batches(self.val_rows, self.columns, self.val_batch_size, self.trainer)
