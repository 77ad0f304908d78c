"""The batches of a control task."""

from torch.utils.data import DataLoader

from lit_mogrpo.data.rows import RowsDataModule
from lit_mogrpo.errors import require
from lit_mogrpo.types import Batch

EPOCH_STEPS = 1000


class StartsDataModule(RowsDataModule):
    """Says how many groups of episodes to play. Their starts come from the module's seed, and never repeat.

    Args:
        batch_size: Groups per rank and step. An epoch is 1000 steps.
        val_size: Held-out starts, the same in every validation.
        val_batch_size: Starts per validation batch, over all ranks.
        test_size: Starts for `mogrpo-eval`; by default 256, or fewer in a large sweep.
    """

    def __init__(
        self, batch_size: int = 4, val_size: int = 64, val_batch_size: int = 64, test_size: int | None = None
    ) -> None:
        require(val_size is not None, "data.val_size must be a whole number from 1, not None.")
        super().__init__(batch_size, val_batch_size, val_size=val_size, test_size=test_size)
        self.test_size = test_size
        self.columns, self.val_rows = ["start"], [{}] * val_size

    def train_dataloader(self) -> DataLoader[Batch]:
        self.train_rows = [{}] * (EPOCH_STEPS * self.prompts_per_step)
        return super().train_dataloader()
