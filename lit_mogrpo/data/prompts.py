"""What every DataModule of prompts shares: its splits, and its state in a checkpoint."""

import hashlib
import itertools
import random
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch.utils.data import DataLoader

from lit_mogrpo.data.batches import batches
from lit_mogrpo.data.rows import Row, RowsDataModule
from lit_mogrpo.errors import InputError, checked_seed, notice, require
from lit_mogrpo.types import Batch
from lit_mogrpo.wording import text_key

_SURROGATE = re.compile("[\ud800-\udfff]")


class PromptDataModule(RowsDataModule):
    """Serves rows that have a `prompt`. Pass them as `rows`, or subclass and implement `read`.

    Args:
        rows: Dicts with a `prompt` (text or chat messages); other columns go to the rewards.
        batch_size: Prompts per rank and step.
        val_size: Prompts to hold out; by default 64, or a fifth of the prompts if that is fewer. They do not
            depend on `seed`, and no copy of them is trained on.
        val_batch_size: Prompts per validation or test batch, over all ranks.
        test_size: Test on this many of the test split's prompts, the same for every seed; by default all.
        template: Text in which `{prompt}` stands for a row's prompt. The row's own text becomes the column
            `source`, unless there is one.
        seed: Of the order of training prompts.
    """

    def __init__(
        self,
        rows: Sequence[Row] = (),
        *,
        batch_size: int = 4,
        val_size: int | None = None,
        val_batch_size: int = 64,
        test_size: int | None = None,
        template: str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, val_batch_size, val_size=val_size, test_size=test_size)
        require(
            template is None or (isinstance(template, str) and "{prompt}" in template),
            f"data.template must be text that contains {{prompt}}, not {template!r}.",
        )
        self.rows, self.template, self.seed = rows, template, checked_seed(seed, "data.seed")
        self.val_size, self.test_size = val_size, test_size
        self.test_rows: list[Row] = []
        self.test_split: list[Row] = []
        """The whole test split, of which `test_rows` are those at `test_indices`."""
        self.test_indices: list[int] = []
        self.tests_on_validation = False

    def read(self) -> list[Row]:
        """All rows, before the split."""
        for number, row in enumerate(self.rows, 1):
            check_row(row, f"Row {number}")
        return list(self.rows)

    def read_validation(self) -> list[Row] | None:
        """Rows set aside for validation, if the source has any. Otherwise some are held out."""
        return None

    def read_test(self) -> list[Row] | None:
        """The test split, if the source has one. Otherwise the validation rows stand in for it."""
        return None

    def read_forbidden(self) -> list[Row]:
        """Rows whose prompts must not be trained or validated on."""
        return self.read_test() or []

    def setup(self, stage: str | None = None) -> None:
        """Make the training and validation splits or, at the stage `test`, the test split."""
        if stage == "test" and not self.test_rows:
            self._set_up_test()
        elif stage != "test" and not self.train_rows:
            self._set_up_training()
        rows = itertools.chain(self.train_rows, self.val_rows, self.test_rows)
        self.columns = list(dict.fromkeys(itertools.chain.from_iterable(rows)))

    def _set_up_training(self) -> None:
        rows, val_rows = self.read(), self.read_validation()
        if forbidden := {text_key(row["prompt"]) for row in self.read_forbidden()}:
            total, rows = len(rows), [row for row in rows if text_key(row["prompt"]) not in forbidden]
            _left_out(total - len(rows), "test")
            require(rows, "Every training prompt is also a test prompt: none is left to train on.")
        candidates = val_rows or list({str(row["prompt"]): row for row in rows}.values())
        size = self.val_size or (len(candidates) if val_rows else max(1, min(64, len(candidates) // 5)))
        require(
            size <= len(candidates) - (0 if val_rows else 1),
            f"The data has {len(candidates)} distinct prompt(s), too few to hold out {size} for validation.",
        )
        total = len(rows) - (0 if val_rows else size)
        val_rows = [candidates[i] for i in _fixed_sample(len(candidates), size)]
        held_out = {str(row["prompt"]) for row in val_rows}
        self.val_rows = [self._render(row) for row in val_rows]
        self.train_rows = [self._render(row) for row in rows if str(row["prompt"]) not in held_out]
        _left_out(total - len(self.train_rows), "validation")
        require(
            self.train_rows, "Every training prompt is also a validation prompt: none is left to train on."
        )

    def _set_up_test(self) -> None:
        rows = self.read_test()
        self.tests_on_validation = rows is None
        if rows is None:
            self.setup()
        self.test_split = self.val_rows if rows is None else [self._render(row) for row in rows]
        total = len(self.test_split)
        require(
            (self.test_size or 1) <= total,
            f"The test split has {total} prompt(s), too few for data.test_size={self.test_size}.",
        )
        self.test_indices = _fixed_sample(total, self.test_size or total)
        self.test_rows = [self.test_split[i] for i in self.test_indices]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"digest": self._digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            not self.train_rows or state_dict.get("digest", self._digest) == self._digest,
            "Cannot resume: the training prompts or references differ from the checkpoint's. See data.path.",
        )
        super().load_state_dict(state_dict)

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for row in self.train_rows:
            digest.update(ascii((row["prompt"], row.get("reference"))).encode())
        return digest.hexdigest()

    def test_dataloader(self) -> DataLoader[Batch]:
        return batches(self.test_rows, self.columns, self.val_batch_size, self.trainer)

    def _render(self, row: Row) -> Row:
        if self.template is None:
            return row
        text = row["prompt"]
        require(isinstance(text, str), "data.template applies to text prompts, and these are chat messages.")
        return row | {"prompt": self.template.replace("{prompt}", text), "source": row.get("source", text)}


def _left_out(count: int, split: str) -> None:
    if count:
        notice(f"{count} row(s) are left out of training, as their prompts are also {split} prompts.")


def _fixed_sample(total: int, size: int) -> list[int]:
    return sorted(random.Random(0).sample(range(total), size))


def check_row(row: Any, where: str) -> None:
    """Refuse a row without a usable prompt. `where` starts the message."""
    if not (isinstance(row, dict) and "prompt" in row):
        raise InputError(f"{where} must be a dict with a 'prompt', not {row!r:.100}.")
    prompt = row["prompt"]
    texts: list[Any] = [prompt]
    if isinstance(prompt, list):
        texts = [m.get(key) if isinstance(m, dict) else None for m in prompt for key in ("role", "content")]
    if not (all(isinstance(text, str) for text in texts) and (whole := "".join(texts)).strip()):
        raise InputError(
            f"{where}: the prompt must be text or a list of role/content messages, not {prompt!r:.60}."
        )
    check_characters(whole, f"{where}: the prompt")


def check_characters(text: str, what: str) -> None:
    """Refuse text that cannot be encoded, as JSON's escapes can spell."""
    if not text.isascii() and (broken := _SURROGATE.search(text)):
        raise InputError(f"{what} contains {broken[0]!r}, which is half of a character.")
