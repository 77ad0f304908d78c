"""Reading rows from the user's files."""

import csv
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from lit_mogrpo.data.arrow import parquet_rows
from lit_mogrpo.data.columns import MAX_ROWS, ColumnMap, check_count
from lit_mogrpo.data.rows import Row
from lit_mogrpo.data.tables import Header, find_header, table_rows, top_lines
from lit_mogrpo.data.text_files import Items, json_items, open_text, plain_lines
from lit_mogrpo.errors import require
from lit_mogrpo.wording import column_key

_JSON, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".txt")
_ENDINGS = (*_JSON, *_TABLES, ".parquet")


def read_rows(path: Path, columns: ColumnMap, encoding: str | None = None) -> list[Row]:
    ending = path.suffix.lower()
    hub = " A Hugging Face dataset, or a folder of one, takes data=hub." * (ending not in _ENDINGS)
    require(path.exists(), f"The file {path} does not exist.{hub}")
    require(path.is_file(), f"{path} is not a file.{hub}")
    require(ending in _ENDINGS, f"{path} must end in one of {', '.join(_ENDINGS)}. Save a workbook as CSV.")
    if ending == ".parquet":
        return columns.rows(parquet_rows(path), path)
    with open_text(path, encoding, "data.encoding") as file:
        if ending in (".jsonl", ".ndjson"):
            _count_first(file)
        return columns.rows(json_items(file) if ending in _JSON else _text_items(file, ending, columns), path)


def _text_items(file: TextIO, ending: str, columns: ColumnMap) -> Items:
    """A table's rows. A .txt is one if it has a header, as Excel's "Unicode Text" does."""
    top = top_lines(file)
    filled = [line.strip() for line in top if line.strip()]
    require(top, f"{file.name} has no rows.")
    header = find_header(top, columns.prompt, ",;\t|" if ending == ".csv" else "\t,;|")
    if ending == ".txt":
        header = header and _unless_a_sentence(header, columns.prompt, file.name)
        if header is None and not (filled and all("\t" in line for line in filled)):
            _count_first(file)
            return ((where, line.rstrip()) for where, line in plain_lines(file))
    if header is None:
        first = next(iter(filled), "")
        raise columns.missing("prompt", file.name, f" in a header row. Its first line is {first!r:.200}")
    _count_first(file, header)
    return table_rows(file, header)


def _unless_a_sentence(header: Header, column: str, name: str) -> Header | None:
    """In plain text, a line may have the column's name among its words, or as its only one."""
    is_first = not "".join(header.above).strip()
    is_prose = header.spaced and header.delimiter != "\t"
    if is_prose and is_first and column_key(header.names[0]) == column_key(column):
        return header
    if is_prose and (not is_first or any(" " in cell for cell in header.names)):
        return None
    require(
        not is_prose and (is_first or len(header.names) > 1),
        f"{name}, line {header.end} may be a header, or a prompt. Name a table .csv, or else reword it.",
    )
    return header


def _count_first(file: TextIO, header: Header | None = None) -> None:
    """Refuse too many rows at a fraction of the cost of making them. The file is left at its start."""
    lines = sum(part.count("\n") for part in iter(lambda: file.read(2**24), ""))
    file.seek(0)
    if lines > MAX_ROWS:
        rows: Iterable[str] = file
        if header:
            below = itertools.islice(file, header.end, None)
            rows = map("".join, csv.reader(below, delimiter=header.delimiter, skipinitialspace=header.spaced))
        check_count(sum(1 for _ in itertools.islice(filter(str.strip, rows), MAX_ROWS + 1)), file.name)
        file.seek(0)
