"""A progress bar that shows every reward."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar


class RewardProgressBar(TQDMProgressBar):
    """Shows the last step's mean of each reward of a `MOGRPOModule`, its KL and its samples' length."""

    def __init__(self, *arguments: Any, length_label: str = "tokens", **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.length_label = length_label

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        names: Any = pl_module.reward_names
        shown = {name: f"reward/{name}/mean" for name in names} | {"KL": "kl", self.length_label: "length"}
        logged = trainer.callback_metrics
        return {label: float(logged[key]) for label, key in shown.items() if key in logged}
