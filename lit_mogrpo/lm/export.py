"""Saving the trained model."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer


class ModelExport(Callback):
    """When training ends, writes a `LanguageModelModule`'s policy and tokenizer as a Hugging Face folder."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.policy.save(self.folder)
        pl_module.tokenizer.save_pretrained(self.folder)
