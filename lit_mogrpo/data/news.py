"""English news sentences, to be rewritten."""

from pathlib import Path
from typing import Any

from lit_mogrpo.data.rows import Row
from lit_mogrpo.data.wmt import WMTDataModule

WORDS = range(10, 19)


class NewsDataModule(WMTDataModule):
    """WMT21's English sentences of 10 to 18 words, with the columns `prompt` and `source`.

    They have no reference and no test split. The arguments are `WMTDataModule`'s.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        cache_dir: str | Path | None = None,
        template: str | None = None,
        **options: Any,
    ) -> None:
        template = template or "Rewrite this sentence in simple words: {prompt}"
        super().__init__("en-ja", [2021], path, cache_dir, template, **options)
        self.test_year = None

    def read(self) -> list[Row]:
        return [{"prompt": row["prompt"]} for row in super().read() if len(row["prompt"].split()) in WORDS]
