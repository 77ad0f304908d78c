"""Prompts from a Hugging Face dataset."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from lit_mogrpo.data.arrow import BATCH_ROWS, arrow_rows, check_size
from lit_mogrpo.data.columns import ColumnMap, check_count
from lit_mogrpo.data.prompts import PromptDataModule
from lit_mogrpo.data.rows import Row
from lit_mogrpo.errors import loading, require

_ONLY_BLANK_IS_MISSING = {"keep_default_na": False, "na_values": [""]}
_AS_TEXT = {"converters": dict.fromkeys(range(1024), str)}


class HubDataModule(PromptDataModule):
    """Rows of a dataset on the Hugging Face Hub, or in a folder, as `datasets.load_dataset` gives them.

    Args:
        path: The dataset's id or folder.
        subset: Its configuration, if it has several.
        revision: A branch, tag or commit.
        split: To train on. It may be a slice, as in `train[:1000]`.
        val_split: To validate on; without it some rows are held out.
        test_split: For evaluation.
        columns: As for `FileDataModule`.
        options: `PromptDataModule`'s arguments.
    """

    def __init__(
        self,
        path: str | Path,
        subset: str | None = None,
        revision: str | None = None,
        split: str = "train",
        val_split: str | None = None,
        test_split: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(split, "data.split must name the split to train on.")
        self.path, self.column_map = Path(str(path)).expanduser().as_posix(), ColumnMap(columns)
        self._source = {k: str(v) for k, v in (("name", subset), ("revision", revision)) if v is not None}
        self._splits = {"train": split, "val": val_split, "test": test_split}

    def read(self) -> list[Row]:
        return self._read("train") or []

    def read_validation(self) -> list[Row] | None:
        return self._read("val")

    def read_test(self) -> list[Row] | None:
        return self._read("test")

    @cached_property
    def _builder(self) -> Any:
        from datasets import load_dataset_builder
        from datasets.exceptions import DatasetGenerationError

        builder = load_dataset_builder(self.path, **self._source)
        if builder.name == "csv":
            # Left to itself, pandas reads "NA" as nothing and, unless the card gives types, "007" as 7.
            cells = _ONLY_BLANK_IS_MISSING | ({} if builder.info.features else _AS_TEXT)
            builder = load_dataset_builder(self.path, **self._source, **cells)
        # All splits are fetched together, and most cards say beforehand how large they are.
        check_size(builder.info.dataset_size or 0, self.path)
        try:
            builder.download_and_prepare()
        except DatasetGenerationError as error:  # It says nothing of the cause.
            raise error.__cause__ or error from None
        require(
            builder.name != "csv" or "__index_level_0__" not in builder.info.features,
            f"{self.path} has rows with more cells than its header. Quote text that contains commas.",
        )
        return builder

    def _read(self, purpose: str) -> list[Row] | None:
        if (split := self._splits[purpose]) is None:
            return None
        source = f"{self.path} ({split})"
        with loading(f"the dataset {source}", lines=2):
            dataset = self._builder.as_dataset(str(split))
        check_count(len(dataset), source)
        return self.column_map.rows(arrow_rows(dataset.with_format("arrow").iter(BATCH_ROWS), source), source)
