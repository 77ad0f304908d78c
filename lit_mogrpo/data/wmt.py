"""The test sets of the WMT translation tasks, as prompts."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_mogrpo.data.published import Published, PublishedDataModule, on_github
from lit_mogrpo.data.rows import Row
from lit_mogrpo.data.text_files import read_text
from lit_mogrpo.errors import require

log = logging.getLogger(__name__)

CANARY = "CANARY GUID"
"""How the first line of a WMT24 file starts. It marks the file for crawlers and is not a segment."""

# For each year: the repository's tag, then the source and the reference under txt/.
_FILES = {
    2021: ("v1.3", "newstest2021.{pair}.src.{src}", "newstest2021.{pair}.ref.{ref}.{tgt}"),
    2022: ("v1.1", "generaltest2022.{pair}.src.{src}", "generaltest2022.{pair}.ref.{ref}.{tgt}"),
    2023: ("v.0.1", "generaltest2023.{pair}.src.{src}", "generaltest2023.{pair}.ref.ref{ref}.{tgt}"),
    2024: ("v1.1", "{pair}.txt", "{pair}.ref{ref}.txt"),
}
_PAIRS = {
    2021: "cs-en de-en de-fr en-cs en-de en-ha en-is en-ja en-ru en-zh fr-de ha-en is-en ja-en ru-en zh-en",
    2022: "cs-en cs-uk de-en de-fr en-cs en-de en-hr en-ja en-ru en-uk en-zh fr-de ja-en ru-en uk-cs uk-en "
    "zh-en",
    2023: "cs-uk de-en en-cs en-de en-he en-ja en-ru en-uk en-zh he-en ja-en ru-en uk-en zh-en",
    2024: "cs-uk en-cs en-de en-es en-hi en-is en-ja en-ru en-uk en-zh ja-zh",
}
# Where sacrebleu, too, takes the second reference for the main one.
_REFERENCE_B = {(2022, "cs-en"), (2022, "en-cs"), (2023, "en-he"), (2023, "he-en")}
_LANGUAGES = {
    "cs": "Czech",
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fr": "French",
    "ha": "Hausa",
    "he": "Hebrew",
    "hi": "Hindi",
    "hr": "Croatian",
    "is": "Icelandic",
    "ja": "Japanese",
    "ru": "Russian",
    "uk": "Ukrainian",
    "zh": "Chinese",
}


class WMTDataModule(PublishedDataModule):
    """Segments to translate, with the columns `prompt`, `source`, `reference` and `target_language`.

    By default a pair's last year is its test split and the earlier ones are trained on, as in the paper.

    Args:
        pair: As in `en-ja`.
        years: To train on.
        path: A folder that holds `wmt21-news-systems/` and so on. Without it the files are downloaded.
        cache_dir: Where downloads are kept.
        template: By default the paper's instruction.
        test_year: By default the pair's last year, unless that is trained on.
        options: `PromptDataModule`'s other arguments.
    """

    def __init__(
        self,
        pair: str,
        years: Sequence[int] | None = None,
        path: str | Path | None = None,
        cache_dir: str | Path | None = None,
        template: str | None = None,
        test_year: int | None = None,
        **options: Any,
    ) -> None:
        published = [year for year, pairs in _PAIRS.items() if pair in pairs.split()]
        choices = ", ".join(sorted(set(" ".join(_PAIRS.values()).split())))
        require(published, f"data.pair must be one of {choices}, not {pair!r}.")
        require(
            years is None or (isinstance(years, Sequence) and years and all(y in published for y in years)),
            f"data.years must be a list of {pair}'s years, {published}, not {years!r}.",
        )
        require(
            test_year is None or (test_year in published and test_year not in (years or ())),
            f"data.test_year must be one of {pair}'s years, {published}, and not in data.years.",
        )
        source, self.language = pair.split("-")
        instruction = (
            f"Translate the following {_LANGUAGES[source]} into easily readable {_LANGUAGES[self.language]}."
        )
        super().__init__(path, cache_dir, template=template or instruction + "\n{prompt}", **options)
        self.pair, last = pair, test_year or published[-1]
        self.years = years or [year for year in published if year != last] or published
        self.test_year = test_year or (None if last in self.years else last)

    def read(self) -> list[Row]:
        return [row for year in self.years for row in self._read(year)]

    def read_test(self) -> list[Row] | None:
        return None if self.test_year is None else self._read(self.test_year)

    def read_forbidden(self) -> list[Row]:
        if self.test_year is not None and not self.available(*self._files(self.test_year)):
            log.warning("%s lacks the test year, %d, to check for overlap with.", self.root, self.test_year)
            return []
        return super().read_forbidden()

    def _read(self, year: int) -> list[Row]:
        with self.reading(*self._files(year)) as paths:
            # Not splitlines, which would also split at separators that a segment may contain.
            sources, references = (read_text(path).rstrip("\n").split("\n") for path in paths)
            require(
                len(sources) == len(references),
                f"{paths[0]} has {len(sources)} lines, but {paths[1]} has {len(references)}.",
            )
        return [
            {"prompt": source, "reference": reference, "target_language": self.language}
            for source, reference in zip(sources, references, strict=True)
            if source.strip() and not source.startswith(CANARY)
        ]

    def _files(self, year: int) -> list[Published]:
        tag, *patterns = _FILES[year]
        src, tgt = self.pair.split("-")
        ref = "B" if (year, self.pair) in _REFERENCE_B else "A"
        names = (pattern.format(pair=self.pair, src=src, tgt=tgt, ref=ref) for pattern in patterns)
        return [
            on_github(f"wmt-conference/wmt{year % 100}-news-systems", tag, f"txt/{kind}/{name}")
            for kind, name in zip(("sources", "references"), names, strict=True)
        ]
