"""The test sets of the WMT translation tasks, as prompts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_mogrpo.data.download import default_cache, download
from lit_mogrpo.data.prompts import PromptDataModule, Row
from lit_mogrpo.data.readers import read_text
from lit_mogrpo.errors import require

URL = "https://raw.githubusercontent.com/wmt-conference"

# For each year: the repository's tag, then the source and the first reference under txt/.
_FILES = {
    2021: ("v1.3", "newstest2021.{pair}.src.{src}", "newstest2021.{pair}.ref.A.{tgt}"),
    2022: ("v1.1", "generaltest2022.{pair}.src.{src}", "generaltest2022.{pair}.ref.A.{tgt}"),
    2023: ("v.0.1", "generaltest2023.{pair}.src.{src}", "generaltest2023.{pair}.ref.refA.{tgt}"),
}
# The paper's training years. It tests on the year after.
_YEARS = {
    "en-ja": (2021, 2022, 2023),
    "en-zh": (2021, 2022, 2023),
    "de-en": (2021, 2022),
    "ru-en": (2021, 2022),
}
_LANGUAGES = {"de": "German", "en": "English", "ja": "Japanese", "ru": "Russian", "zh": "Chinese"}


class WMTDataModule(PromptDataModule):
    """Segments to translate, with the columns `prompt`, `source` and `reference`.

    Args:
        pair: `en-ja`, `en-zh`, `de-en` or `ru-en`.
        years: Of 2021 to 2023; by default those that the paper trains this pair on.
        path: A folder that holds `wmt21-news-systems/` and so on. Without it the files are downloaded.
        cache_dir: Where downloads are kept; by default `lit_mogrpo` in the user's cache folder.
        template: By default the paper's instruction.
        options: `PromptDataModule`'s other arguments.
    """

    def __init__(
        self,
        pair: str,
        years: Sequence[int] | None = None,
        path: str | Path | None = None,
        cache_dir: str | Path | None = None,
        template: str | None = None,
        **options: Any,
    ) -> None:
        require(pair in _YEARS, f"data.pair must be one of {', '.join(_YEARS)}, not {pair!r}.")
        require(
            years is None or (isinstance(years, Sequence) and years and all(y in _FILES for y in years)),
            f"data.years must be a list of years from {list(_FILES)}, not {years!r}.",
        )
        require(
            path is None or cache_dir is None, "Nothing is downloaded with data.path: drop data.cache_dir."
        )
        source, target = (_LANGUAGES[code] for code in pair.split("-"))
        instruction = f"Translate the following {source} into easily readable {target}.\n{{prompt}}"
        super().__init__(template=template or instruction, **options)
        self.pair, self.years = pair, years or _YEARS[pair]
        self.downloads = path is None
        self.root = Path(path or cache_dir or default_cache()).expanduser()

    def prepare_data(self) -> None:
        for year in self.years if self.downloads else ():
            for file in self._files(year):
                repository, *inside = file.relative_to(self.root).parts
                download("/".join([URL, repository, _FILES[year][0], *inside]), file)

    def read(self) -> list[Row]:
        rows = []
        for year in self.years:
            files = self._files(year)
            # Not splitlines, which would also split at separators that a segment may contain.
            sources, references = (read_text(file).rstrip("\n").split("\n") for file in files)
            require(
                len(sources) == len(references),
                f"{files[0]} has {len(sources)} lines, but {files[1]} has {len(references)}.",
            )
            rows += [
                {"prompt": s, "reference": r} for s, r in zip(sources, references, strict=True) if s.strip()
            ]
        return rows

    def _files(self, year: int) -> list[Path]:
        src, tgt = self.pair.split("-")
        folder = self.root / f"wmt{year % 100}-news-systems" / "txt"
        names = (name.format(pair=self.pair, src=src, tgt=tgt) for name in _FILES[year][1:])
        return [folder / kind / name for kind, name in zip(("sources", "references"), names, strict=True)]
