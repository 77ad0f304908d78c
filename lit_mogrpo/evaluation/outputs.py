"""Where the outputs to be scored come from: a model, a file, or the data itself."""

import gc
import itertools
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.errors import require
from lit_mogrpo.evaluation.hypotheses import read_hypotheses
from lit_mogrpo.options import ModelOptions, RolloutOptions
from lit_mogrpo.pretrained import choose_device, choose_dtype
from lit_mogrpo.steering import Steering, Wanted
from lit_mogrpo.types import Prompt


@dataclass
class Outputs:
    """G outputs for each test prompt."""

    texts: list[list[str]]
    ids: list[list[list[int]]] | None = None
    truncated: list[list[bool]] | None = None


class OutputSource(ABC):
    specs: Mapping[str, Mapping[str, float]] = {}
    """In a sweep, the shares of each spec by its name. A prompt's outputs are those of each in turn."""

    @abstractmethod
    def check(self, data: PromptDataModule) -> None:
        """Raise now, cheaply, whatever can be known to go wrong. It is called before `outputs`."""

    @abstractmethod
    def outputs(self, data: PromptDataModule) -> Outputs:
        """For each of `data.test_rows`."""


class FileOutputs(OutputSource):
    """A text file with an output a line, or JSON or JSON Lines."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    def check(self, data: PromptDataModule) -> None:
        self._texts = read_hypotheses(self.path, data)

    def outputs(self, data: PromptDataModule) -> Outputs:
        return Outputs([[text] for text in self._texts])


class ColumnOutputs(OutputSource):
    """A column of the data."""

    def __init__(self, column: str = "reference") -> None:
        self.column = column

    def check(self, data: PromptDataModule) -> None:
        blank = sum(not isinstance(row.get(self.column), str) for row in data.test_rows)
        require(not blank, f"{blank} test prompt(s) have no text in the column {self.column!r}.")

    def outputs(self, data: PromptDataModule) -> Outputs:
        return Outputs([[row[self.column]] for row in data.test_rows])


class ModelOutputs(OutputSource):
    """`rollout.val_group_size` samples of each prompt, from a model or adapter that is held only meanwhile.

    A prompt's random numbers depend on the seed and its place in the test split, so two models differ by
    their weights and not by luck. `device` and `dtype` are as for the neural rewards.

    A model that was trained with a spec template, or is given a `steering`, answers each prompt under each of
    `specs` (by default its profiles), with the same random numbers.
    """

    def __init__(
        self,
        model: ModelOptions,
        rollout: RolloutOptions | None = None,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        steering: Steering | None = None,
        specs: Sequence[Wanted] | None = None,
    ) -> None:
        # transformers takes seconds to import, which scoring a file does not need.
        from lit_mogrpo.lm.writer import Writer

        self.name, self.seed, self.device = model.name, seed, choose_device(device)
        self.dtype = choose_dtype(dtype, self.device)
        model.check_device(self.device.type)
        self.cuda_paths = model.cuda_paths or ()
        require("flex" not in self.cuda_paths, "In model.cuda_paths, flex is for training: leave it out.")
        self.writer = Writer(model, rollout or RolloutOptions())
        self.steering = steering or Steering.of(model.name)
        require(
            self.steering or specs is None,
            f"sweep.specs needs a spec.template, and {model.name} was not trained with one.",
        )
        if self.steering:
            self.specs = self.steering.sweep(specs, self.steering.choices())

    def _variants(self, data: PromptDataModule) -> list[list[Prompt]]:
        prompts, steering = [row["prompt"] for row in data.test_rows], self.steering
        if steering is None:
            return [prompts]
        return [list(steering.render_all(prompts, shares)) for shares in self.specs.values()]

    def check(self, data: PromptDataModule) -> None:
        self.writer.encoder.check(itertools.chain(*self._variants(data)))

    def outputs(self, data: PromptDataModule) -> Outputs:
        from lit_mogrpo.lm.loading import load_model
        from lit_mogrpo.lm.memory import keep_freed_memory
        from lit_mogrpo.lm.policy import LanguagePolicy

        keep_freed_memory(self.device)
        model: Any = load_model(self.name, self.dtype)
        policy = LanguagePolicy(model.to(self.device).requires_grad_(False), cuda_paths=self.cuda_paths)
        variants, count = self._variants(data), len(data.test_rows)
        new = self.writer.options.max_new_tokens
        batches = _batches([len(ids) + new for ids in self.writer.encoder(variants[0])], data.val_batch_size)
        texts, ids, truncated = ([list[Any]() for _ in range(count)] for _ in range(3))
        bar = tqdm(total=count * len(variants), desc="Sampling", unit="prompt", leave=False, disable=None)
        with bar, policy.decoding():
            for prompts, batch in itertools.product(variants, batches):
                keys = [(self.seed, 2, data.test_indices[i]) for i in batch]
                size = self.writer.options.val_group_size
                rollout = self.writer.write(policy, [prompts[i] for i in batch], keys, size)
                for row, i in enumerate(batch):
                    texts[i] += rollout.completions[row]
                    ids[i] += rollout.completion_ids[row]
                    truncated[i] += rollout.truncated[row].tolist()
                bar.update(len(batch))
        del model, policy
        gc.collect()
        torch.cuda.empty_cache()
        return Outputs(texts, ids, truncated)


def _batches(lengths: list[int], size: int) -> Iterator[list[int]]:
    """Indices by falling length, `size` at a time, or fewer where they would fill more cache than most do."""
    order = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    room, start = size * statistics.median_high(lengths), 0
    while start < len(order):
        count = min(size, max(1, room // lengths[order[start]]))
        yield order[start : start + count]
        start += count
