"""What a module puts in a checkpoint, and how it takes up from one as if it had never stopped."""

import math
from typing import Any

from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from lit_mogrpo.files import check_version

CHECKPOINT_FORMAT = 1

_PHASES = ("ready", "started", "processed", "completed")


class ResumableModule(LightningModule):
    """For a module with a `policy` and a `reference`, that takes one step for each batch."""

    validated_at: int | None = None
    """The step of the last finished validation."""
    _resumed: dict[str, Any] | None = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = CHECKPOINT_FORMAT
        checkpoint["validated"] = self.validated_at == self.global_step
        frozen = self._frozen()
        checkpoint["state_dict"] = {k: v for k, v in checkpoint["state_dict"].items() if k not in frozen}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_version(checkpoint.get("format_version"), CHECKPOINT_FORMAT, "The checkpoint")
        checkpoint["state_dict"] = self._frozen() | checkpoint["state_dict"]
        self._resumed = {key: checkpoint.get(key) for key in ("loops", "global_step", "validated")}

    def on_fit_start(self) -> None:
        # Lightning restores its loops after this hook, and only now can the length of an epoch be known.
        resumed, self._resumed = self._resumed, None
        if resumed and resumed["loops"]:
            _settle_progress(
                self.trainer,
                resumed["loops"]["fit_loop"],
                resumed["global_step"],
                resumed["validated"] is False,
            )

    def on_train_start(self) -> None:
        # A run that is resumed with another length must not take a step at the old schedule's rate.
        if isinstance(schedule := self.lr_schedulers(), LambdaLR):
            for group, factor in zip(schedule.optimizer.param_groups, schedule.lr_lambdas, strict=True):
                group["lr"] = group["initial_lr"] * factor(schedule.last_epoch)

    def _frozen(self) -> dict[str, Tensor]:
        """The part of the state that a checkpoint leaves out, as `load_policy` brings it back."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if name.startswith("reference.")
            or (name.startswith("policy.") and isinstance(tensor, nn.Parameter) and not tensor.requires_grad)
        }


def _settle_progress(trainer: Trainer, fit_loop: dict[str, Any], steps: int, owes_validation: bool) -> None:
    """Rewrite a checkpoint's loop state as that between two steps, `steps` into the run.

    What Lightning records depends on the hook that saved. Resumed as it is, a run that was stopped would
    count its epoch as finished, and one saved at the start of a step would validate a step early.
    """
    # Loaders with a state of their own get it only if Lightning is the one to set them up.
    if "combined_loader" in fit_loop["state_dict"]:
        return
    trainer.fit_loop.setup_data()
    if math.isinf(steps_per_epoch := trainer.num_training_batches):
        return
    epochs, into_epoch = divmod(steps, int(steps_per_epoch))
    epoch = dict(zip(_PHASES, (epochs + 1, epochs + 1, epochs, epochs), strict=True))
    fit_loop["epoch_progress"] = {"total": epoch, "current": epoch}
    fit_loop["epoch_loop.batch_progress"] = {
        "total": dict.fromkeys(_PHASES, steps),
        "current": dict.fromkeys(_PHASES, into_epoch),
        "is_last_batch": False,
    }
    fit_loop["epoch_loop.state_dict"] = {"_batches_that_stepped": steps}
    # A validation batch that was begun and not finished has Lightning make the validation, if one is due.
    begun = dict(zip(_PHASES, (int(owes_validation), int(owes_validation), 0, 0), strict=True))
    fit_loop["epoch_loop.val_loop.batch_progress"] = {
        "total": begun,
        "current": begun,
        "is_last_batch": False,
    }
