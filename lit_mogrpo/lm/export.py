"""Saving the trained model."""

import dataclasses
from pathlib import Path
from typing import Any

from lightning import Trainer
from torch import nn

from lit_mogrpo.callbacks.export import Export
from lit_mogrpo.errors import require, saving
from lit_mogrpo.files import whole_folder
from lit_mogrpo.lm.loading import load_model


class ModelExport(Export):
    """When fitting ends, writes a `LanguageModelModule`'s policy and tokenizer as a Hugging Face folder.

    Under LoRA that is the adapter, and the folder `merged` gets the base model with the adapter added in.
    """

    def __init__(self, folder: str | Path, merged: str | Path | None = None) -> None:
        super().__init__(folder)
        self.merged = None if merged is None else Path(merged)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        require(self.merged is None or pl_module.has_adapter, "There is no adapter to merge: set lora.rank.")

    def saved(self, module: Any) -> nn.Module:
        return module.policy.saved

    def fill(self, folder: Path, module: Any, state: dict[str, Any]) -> None:
        module.policy.save(folder, state)
        _save_prompting(module, folder)

    def write(self, module: Any, state: dict[str, Any]) -> None:
        super().write(module, state)
        if self.merged is not None:
            # From the source again, as the base weights in training may be rounded or sharded.
            with saving(self.merged), whole_folder(self.merged) as partial:
                load_model(str(self.folder)).save_pretrained(partial)
                _save_prompting(module, partial)


def _save_prompting(module: Any, folder: Path) -> None:
    module.tokenizer.save_pretrained(folder)
    if module.sampler is not None and module.sampler.steering.template is not None:
        template = getattr(module.trainer.datamodule, "template", None)
        dataclasses.replace(module.sampler.steering, data_template=template).save(folder)
