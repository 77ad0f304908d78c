"""Prompts from a file."""

from pathlib import Path
from typing import Any

from lit_mogrpo.data.prompts import PromptDataModule
from lit_mogrpo.data.readers import read_rows
from lit_mogrpo.data.rows import Row
from lit_mogrpo.errors import InputError


class FileDataModule(PromptDataModule):
    """Rows of a JSON Lines, JSON, CSV or TSV file with a `prompt` column.

    `val_path` names a file of validation rows; without it some rows are held out. `test_path` names a file
    of test rows, and is all that evaluation needs. Other keyword arguments are `PromptDataModule`'s.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        val_path: str | Path | None = None,
        test_path: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.path, self.val_path, self.test_path = (
            None if file is None else Path(file).expanduser() for file in (path, val_path, test_path)
        )

    def read(self) -> list[Row]:
        if self.path is None:
            raise InputError("This run needs a value for data.path.")
        return read_rows(self.path)

    def read_validation(self) -> list[Row] | None:
        return None if self.val_path is None else read_rows(self.val_path)

    def read_test(self) -> list[Row] | None:
        return None if self.test_path is None else read_rows(self.test_path)


class SimplificationDataModule(FileDataModule):
    """The quickstart's data: formal English sentences with simple references, all model-written."""

    def __init__(self, template: str | None = None, **options: Any) -> None:
        template = template or "Rewrite this sentence in simple words: {prompt}"
        super().__init__(Path(__file__).with_name("simplification.tsv"), template=template, **options)
