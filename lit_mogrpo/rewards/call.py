"""One reward on one rollout: the arguments that TRL would give it, and checking what it returns."""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lit_mogrpo.errors import RewardError
from lit_mogrpo.rewards.signature import Reward, is_async, names_argument, taken_arguments
from lit_mogrpo.types import Batch
from lit_mogrpo.wording import column_key

SUPPLIED = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")


@dataclass(frozen=True)
class TrainerState:
    """What a reward receives as `trainer_state`."""

    global_step: int = 0
    max_steps: int = -1
    epoch: int = 0


def plain_name(column: str) -> str:
    return re.sub(r"[\W_]+", "_", column_key(column)).strip("_")


def with_plain_names(columns: dict[str, Any]) -> dict[str, Any]:
    """A header's `Length (words)` reaches rewards as `length_words` too."""
    return {plain_name(name): values for name, values in columns.items()} | columns


class Call:
    def __init__(
        self,
        name: str,
        reward: Reward,
        batch: Batch,
        completions: Sequence[Sequence[str]],
        completion_ids: Sequence[Sequence[list[int]]],
        state: TrainerState,
    ) -> None:
        self.name = name
        self.is_async = is_async(reward)
        self.metrics: dict[str, list[float]] = defaultdict(list)
        self.extras: dict[str, list[Any]] = {}
        reads_ids = names_argument(reward, "completion_ids")

        # One text can be spelt with different tokens, which only a reward that reads the ids can tell.
        distinct: dict[Any, int] = {}
        rows: list[tuple[int, int]] = []
        self.slots: list[int] = []
        for b, group in enumerate(completions):
            for g, text in enumerate(group):
                key = (b, tuple(completion_ids[b][g]) if reads_ids else text)
                if key not in distinct:
                    distinct[key] = len(rows)
                    rows.append((b, g))
                self.slots.append(distinct[key])
        self.count = len(rows)

        prompts = batch["prompt"]
        columns = with_plain_names({"prompts" if c == "prompt" else c: v for c, v in batch.items()})
        arguments: dict[str, Any] = {
            # Copies, because rewards do change them, as by appending the completion to a chat.
            **{
                column: [copy.deepcopy(values[b]) for b, _ in rows]
                for column, values in taken_arguments(reward, columns).items()
            },
            "completions": [
                completions[b][g]
                if isinstance(prompts[b], str)
                else [{"role": "assistant", "content": completions[b][g]}]
                for b, g in rows
            ],
            "completion_ids": [list(completion_ids[b][g]) for b, g in rows],
            "trainer_state": state,
            "log_metric": self._log_metric,
            "log_extra": self._log_extra,
        }
        self.run = partial(reward, **taken_arguments(reward, arguments))

    def checked(self, returned: Any) -> list[float]:
        """One float for each sample of the rollout, NaN for None."""
        values = returned.tolist() if hasattr(returned, "tolist") else returned
        if not isinstance(values, list | tuple) or len(values) != self.count:
            got = f"{len(values)} score(s)" if isinstance(values, list | tuple) else f"{values!r:.60}"
            raise RewardError(
                f"The reward {self.name!r} returned {got} for {self.count} completions: "
                "it must return a list with one score each."
            )
        scores = [self._number(value) for value in values]
        return [scores[slot] for slot in self.slots]

    def _number(self, value: Any) -> float:
        if value is None:
            return math.nan
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, str) or not hasattr(value, "__float__") or math.isinf(value):
            raise RewardError(
                f"The reward {self.name!r} returned {value!r:.60}: a score must be a finite number, "
                "or None where the reward does not apply."
            )
        return float(value)

    def _log_metric(self, name: str, value: float) -> None:
        self.metrics[name].append(float(value))

    def _log_extra(self, column: str, values: Sequence[Any]) -> None:
        if len(values) != self.count:
            raise ValueError(f"log_extra got {len(values)} values of {column!r} for {self.count} completions")
        self.extras[column] = [values[slot] for slot in self.slots]
