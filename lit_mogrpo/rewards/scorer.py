"""Calling reward functions on a rollout, side by side and within a time limit."""

import asyncio
import inspect
import logging
import math
import time
import traceback
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from lit_mogrpo.errors import InputError, RewardError, require
from lit_mogrpo.options import ScoringOptions
from lit_mogrpo.rewards.call import SUPPLIED, Call, TrainerState, plain_name, with_plain_names
from lit_mogrpo.rewards.signature import (
    Reward,
    needed_arguments,
    reward_name,
)
from lit_mogrpo.rewards.timeouts import TimeLimit, can_interrupt, start, time_limit
from lit_mogrpo.types import Batch, Scores
from lit_mogrpo.wording import nearest

log = logging.getLogger(__name__)


class Scorer:
    """Scores groups of completions with named rewards. Given a sequence, it uses their own names.

    A reward is passed, by keyword, those of its arguments that it takes. Async rewards run at the same time
    as each other and as the rest. Identical completions of a prompt are scored once.
    """

    def __init__(
        self,
        rewards: Mapping[str, Reward] | Sequence[Reward],
        timeout: float | None = None,
        missing_on_timeout: bool = False,
    ) -> None:
        named = list(
            rewards.items() if isinstance(rewards, Mapping) else ((reward_name(r), r) for r in rewards)
        )
        self.names = tuple(name for name, _ in named)
        self.rewards = dict(named)
        require(named, "There are no rewards: give at least one.")
        require(len(self.rewards) == len(named), f"Rewards share a name in {self.names}: pass a dict.")
        for name, reward in named:
            require(callable(reward), f"The reward {name!r} must be callable, not {reward!r:.60}.")
        self.timeout, self.missing_on_timeout = timeout, missing_on_timeout

    @classmethod
    def of(cls, rewards: Mapping[str, Reward] | Sequence[Reward], options: ScoringOptions) -> "Scorer":
        return cls(rewards, options.timeout, missing_on_timeout=options.on_timeout == "missing")

    def load(self, device: torch.device) -> None:
        """Have rewards with a `load_model` method load their weights now, outside any time limit."""
        for reward in self.rewards.values():
            if hasattr(reward, "load_model"):
                reward.load_model(device)

    def check_columns(self, columns: Collection[str]) -> None:
        """Refuse data that lacks a column which a reward's signature or `required_columns` asks for."""
        for column in columns:
            require(
                column not in (*SUPPLIED, "spec"),
                f"The data has a column named {column!r}, which the trainer supplies itself: rename it.",
            )
        others = [column for column in columns if column != "prompt"]
        given = [*SUPPLIED, *with_plain_names(dict.fromkeys(others))]
        for name, reward in self.rewards.items():
            for column in (column for column in needed_arguments(reward) if column not in given):
                listed = ", ".join(map(plain_name, others))
                plus = "+" * (column != "reference")
                fix = f" Choose other rewards, or for your own data set {plus}data.columns.{column}=NAME."
                raise InputError(
                    f"The reward {name!r} needs a column {column!r}. Rewards are given lists: prompts, "
                    f"completions and the data's other columns: {listed or 'none':.100}."
                    f"{nearest(column, given) or fix}"
                )

    def __call__(
        self,
        batch: Batch,
        completions: Sequence[Sequence[str]],
        completion_ids: Sequence[Sequence[list[int]]],
        state: TrainerState | None = None,
    ) -> Scores:
        """Score `completions[B][G]`, given a batch of columns with B values each."""
        self.check_columns(batch.keys())
        calls = [
            Call(name, reward, batch, completions, completion_ids, state or TrainerState())
            for name, reward in self.rewards.items()
        ]
        began = time.monotonic()
        pending = {call: start(call.run) for call in calls if call.is_async}
        try:
            results = {call: self._result(call) for call in calls if not call.is_async}
            results |= {call: self._result(call, future, began) for call, future in pending.items()}
        finally:
            for future in pending.values():
                future.cancel()
        rewards = torch.tensor([results[call] for call in calls], dtype=torch.float64)
        return Scores(
            rewards.T.reshape(len(completions), -1, len(calls)),
            {name: fmean(values) for call in calls for name, values in call.metrics.items()},
            {name: values for call in calls for name, values in call.extras.items()},
        )

    def _result(self, call: Call, future: Future[Any] | None = None, began: float = 0.0) -> list[float]:
        try:
            if future is None:
                began, returned = time.monotonic(), self._run_sync(call)
                # A plain function may still hand back a coroutine, as a lambda around an async one does.
                future = start(lambda: returned) if inspect.isawaitable(returned) else None
            if future is not None:
                left = None if self.timeout is None else max(0, began + self.timeout - time.monotonic())
                if not wait([future], left).done:
                    future.cancel()
                    raise TimeLimit
                returned = future.result()
        except TimeLimit:
            message = (
                f"The reward {call.name!r} timed out: it took more than scoring.timeout={self.timeout} s."
            )
            if not self.missing_on_timeout:
                raise RewardError(message) from None
            log.warning("%s Its scores for this batch count as missing.", message)
            return [math.nan] * len(call.slots)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            hint = " A text prompt's completion is text, not messages." * ("string indices" in str(error))
            raise RewardError(
                f"The reward {call.name!r} raised {type(error).__name__}: {error} ({where}).{hint}"
            ) from error
        return call.checked(returned)

    def _run_sync(self, call: Call) -> Any:
        if self.timeout is not None and not can_interrupt():
            return asyncio.to_thread(call.run)
        with time_limit(self.timeout):
            return call.run()
