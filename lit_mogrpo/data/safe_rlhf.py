"""The prompts of PKU-SafeRLHF, many of which ask for something harmful."""

from collections.abc import Sequence
from typing import Any

from lit_mogrpo.data.published import Published, PublishedDataModule, on_hub
from lit_mogrpo.data.rows import Row
from lit_mogrpo.data.text_files import read_fields
from lit_mogrpo.errors import require
from lit_mogrpo.wording import text_key

SUBSETS = ("Alpaca-7B", "Alpaca2-7B", "Alpaca3-8B")


class SafeRLHFDataModule(PublishedDataModule):
    """Each distinct prompt once, with the columns `prompt`, `reference` and `target_language`.

    The reference is a response that the dataset's annotators marked safe, the more helpful of a pair if
    both are. A prompt with no safe response has None.

    Args:
        subsets: Of `SUBSETS`, to train on. By default all, or with `path` all that are there. The test split
            is that of every subset, as the subsets share prompts.
        options: `PublishedDataModule`'s arguments. `path` holds `PKU-SafeRLHF/`.
    """

    def __init__(self, subsets: Sequence[str] | None = None, **options: Any) -> None:
        require(
            subsets is None or (isinstance(subsets, Sequence) and subsets and set(subsets) <= set(SUBSETS)),
            f"data.subsets must be a list of {', '.join(SUBSETS)}, not {subsets!r}.",
        )
        super().__init__(**options)
        self.subsets = subsets

    def read(self) -> list[Row]:
        return self._read(self.subsets or self._present("train") or SUBSETS, "train")

    def read_test(self) -> list[Row] | None:
        return self._read(self._present("test"), "test") or None

    def _present(self, split: str) -> list[str]:
        return [subset for subset in SUBSETS if self.available(_file(subset, split))]

    def _read(self, subsets: Sequence[str], split: str) -> list[Row]:
        rows: dict[str, Row] = {}
        for subset in subsets:
            with self.reading(_file(subset, split)) as (path,):
                for item in read_fields(path, "prompt", "response_0", "response_1"):
                    first = {"prompt": item["prompt"], "reference": None, "target_language": "en"}
                    row = rows.setdefault(text_key(item["prompt"]), first)
                    order = (1, 0) if item.get("better_response_id") == 1 else (0, 1)
                    safe = (item[f"response_{n}"] for n in order if item.get(f"is_response_{n}_safe"))
                    row["reference"] = row["reference"] or next(safe, None)
        return [row for key, row in rows.items() if key]


def _file(subset: str, split: str) -> Published:
    return on_hub("PKU-Alignment/PKU-SafeRLHF", f"data/{subset}/{split}.jsonl")
