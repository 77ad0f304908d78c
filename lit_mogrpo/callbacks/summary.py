"""What a run achieved, for summary.json and for the terminal."""

import itertools
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_mogrpo.callbacks.completion_log import sample_records
from lit_mogrpo.callbacks.monitor import RewardMonitor
from lit_mogrpo.errors import InputError, saving
from lit_mogrpo.files import write_json
from lit_mogrpo.run_folder import SUMMARY_FORMAT
from lit_mogrpo.wording import number

EXAMPLES = 3
WRITE_SECONDS = 1.0


class RunSummary(Callback):
    """Keeps the totals of a `MOGRPOModule`'s run, and rewrites a JSON file after each validation and step.

    Steps that take less than a second share a write.
    `before` is the validation made before any step, and `after` the latest one since.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.summary: dict[str, Any] = {
            "format_version": SUMMARY_FORMAT,
            "steps": 0,
            "completion_tokens": 0,
            "train_seconds": 0.0,
            "before": None,
            "after": None,
        }
        self.examples: dict[str, list[dict[str, Any]]] = {}
        self.validated_at: int | None = None
        self._step_start, self._written_at = 0.0, -math.inf

    def on_train_batch_start(self, *_: Any) -> None:
        self._step_start = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self.summary["train_seconds"] += time.perf_counter() - self._step_start
        self.summary["completion_tokens"] += int(outputs["result"].rollout.lengths.sum())
        self.summary["steps"] = trainer.global_step
        if time.monotonic() >= self._written_at + WRITE_SECONDS:
            self._write(trainer)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if batch_idx == 0:
            records = sample_records(outputs["result"], pl_module.reward_names)
            shown = (record for record in records if record["sample"] == 0 and "completion" in record)
            self.examples[_moment(trainer)] = list(itertools.islice(shown, EXAMPLES))

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        self.validated_at = trainer.global_step
        means = {n: trainer.callback_metrics.get(f"val/reward/{n}/mean") for n in pl_module.reward_names}
        self.summary[_moment(trainer)] = {n: None if m is None else float(m) for n, m in means.items()}
        self._write(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"summary": self.summary, "examples": self.examples, "validated_at": self.validated_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._write(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.summary["steps"]:
            with suppress(InputError):  # The exception may be that the disk is full.
                self._write(trainer)

    def report(self) -> str:
        """The held-out rewards before and after training, the monitor's findings, and a few outputs."""
        before, after = self.summary["before"] or {}, self.summary["after"] or {}
        width = max(map(len, ["Held-out reward", *before, *after]))
        lines = [f"{'Held-out reward':<{width}} {'before':>10} {'after':>10}"]
        for name in before | after:
            cells = (number(means.get(name)) for means in (before, after))
            lines.append(f"{name:<{width}} " + " ".join(f"{cell:>10}" for cell in cells))
        lines += [f"\nStep {f['step']}: {f['message']}" for f in self.summary.get("findings", ())]
        # repr keeps control characters in a completion from acting on the terminal.
        for old, new in zip(self.examples.get("before", []), self.examples.get("after", []), strict=False):
            lines += [
                f"\nprompt  {old['prompt']!r:.400}",
                f"before  {old['completion']!r:.400}",
                f"after   {new['completion']!r:.400}",
            ]
        return "\n".join(lines)

    def _write(self, trainer: Any) -> None:
        monitors = [callback for callback in trainer.callbacks if isinstance(callback, RewardMonitor)]
        if monitors:
            self.summary["findings"] = [finding for monitor in monitors for finding in monitor.findings]
        self._written_at = time.monotonic()
        if trainer.is_global_zero:
            with saving(self.path):
                write_json(self.path, self.summary)


def _moment(trainer: Trainer) -> str:
    return "after" if trainer.global_step else "before"
