"""Saving the trained model."""

import dataclasses
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from lit_mogrpo.errors import require, saving
from lit_mogrpo.files import whole_folder
from lit_mogrpo.lm.loading import load_model


class ModelExport(Callback):
    """When fitting ends, writes a `LanguageModelModule`'s policy and tokenizer as a Hugging Face folder.

    Under LoRA that is the adapter, and the folder `merged` gets the base model with the adapter added in.
    """

    def __init__(self, folder: str | Path, merged: str | Path | None = None) -> None:
        self.folder, self.merged = Path(folder), None if merged is None else Path(merged)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        require(self.merged is None or pl_module.has_adapter, "There is no adapter to merge: set lora.rank.")

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.export(pl_module)

    def export(self, module: Any) -> None:
        """Write the policy as it is now. All ranks must call it."""
        state = module.backend.state(module.policy.saved)
        module.ranks.together(lambda: self._write(module, state) if module.trainer.is_global_zero else None)

    def _write(self, module: Any, state: dict[str, Any]) -> None:
        with saving(self.folder), whole_folder(self.folder) as partial:
            module.policy.save(partial, state)
            _save_prompting(module, partial)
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
