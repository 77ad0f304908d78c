"""Prompts from a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_mogrpo.data.columns import ColumnMap
from lit_mogrpo.data.prompts import PromptDataModule
from lit_mogrpo.data.readers import read_rows
from lit_mogrpo.data.rows import Row
from lit_mogrpo.errors import loading, require


class FileDataModule(PromptDataModule):
    """Rows of a JSON Lines, JSON, CSV, TSV or Parquet file, or the lines of a text file.

    Args:
        path: To train on.
        val_path: To validate on; without it some rows are held out.
        test_path: The test split, which is all that evaluation needs.
        columns: For a name that rows are to have, the files' column: `{"prompt": "question"}`.
        encoding: Of text files that have no byte-order mark; by default UTF-8.
        options: `PromptDataModule`'s arguments.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        val_path: str | Path | None = None,
        test_path: str | Path | None = None,
        columns: Mapping[str, str | None] | None = None,
        encoding: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.path, self.val_path, self.test_path = (
            None if file is None else Path(str(file)).expanduser() for file in (path, val_path, test_path)
        )
        self.column_map, self.encoding = ColumnMap(columns), encoding and str(encoding)
        given = [file.suffix.lower() for file in (self.path, self.val_path, self.test_path) if file]
        require(encoding is None or set(given) != {".parquet"}, "data.encoding does not apply to Parquet.")
        with loading("data.encoding"):
            "".encode(self.encoding or "utf-8")

    def read(self) -> list[Row]:
        require(self.path, "This run needs a value for data.path.")
        return self._read(self.path) or []

    def read_validation(self) -> list[Row] | None:
        return self._read(self.val_path)

    def read_test(self) -> list[Row] | None:
        return self._read(self.test_path)

    def _read(self, path: Path | None) -> list[Row] | None:
        return None if path is None else read_rows(path, self.column_map, self.encoding)


class SimplificationDataModule(FileDataModule):
    """The quickstart's data: formal English sentences with simple references, all model-written."""

    def __init__(self, template: str | None = None, **options: Any) -> None:
        template = template or "Rewrite this sentence in simple words: {prompt}"
        super().__init__(Path(__file__).with_name("simplification.tsv"), template=template, **options)
