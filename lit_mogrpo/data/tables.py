"""Reading CSV and its kin as people save them."""

import csv
import itertools
from collections.abc import Iterable
from typing import NamedTuple, TextIO

from lit_mogrpo.data.text_files import MAX_BYTES, Items
from lit_mogrpo.errors import InputError, notice
from lit_mogrpo.wording import column_key

HEADER_LINES = 20
"""How far down a table's header may be, under titles and blank rows."""


class Header(NamedTuple):
    above: list[str]
    """The lines before it."""
    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter."""
    names: list[str]


def top_lines(file: TextIO) -> list[str]:
    """Those in which to look for a header. The file is left at its start."""
    lines = [line[:100_000] for line in itertools.islice(file, HEADER_LINES)]
    file.seek(0)
    return lines


def find_header(lines: list[str], column: str, delimiters: Iterable[str]) -> Header | None:
    """The first of `lines` that names `column` under one of `delimiters`."""
    for number, delimiter in itertools.product(range(len(lines)), delimiters):
        *above, cells = (
            [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            for line in lines[: number + 1]
        )
        # Right under a row as full as itself, this is data that happens to say the name.
        touching = itertools.takewhile(any, reversed(above))
        titles = all(sum(map(bool, row)) < max(2, sum(map(bool, cells))) for row in touching)
        if titles and column_key(column) in map(column_key, cells):
            return Header(lines[:number], delimiter, f"{delimiter} " in lines[number], cells)
    return None


def table_rows(file: TextIO, header: Header) -> Items:
    """A dict of text for each row under `header` that is not blank."""
    delimiter, names, skipped = header.delimiter, header.names, len(header.above) + 1
    if titles := [line.strip() for line in header.above if line.strip(f"{delimiter} \n")]:
        notice(
            f"{file.name}: {len(titles)} line(s) above the header are taken for a title: {titles[0]!r:.60}"
        )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{file.name}, line {skipped} has two columns named {twice[0]!r}.")
    width = max(index for index, name in enumerate(names, 1) if name)
    # A first column without a name is the row index that pandas and R write.
    gaps = [index for index, name in enumerate(names[:width]) if index and not name]
    csv.field_size_limit(MAX_BYTES)
    lines = itertools.islice(file, skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=header.spaced, strict=True)
    where = f"{file.name}, line {skipped + 1}"
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < width:
                    raise InputError(f"{where} has {len(cells)} cell(s), but the header has {width}.")
                if any(map(str.strip, cells[width:])) or any(cells[index].strip() for index in gaps):
                    fix = f"Quote text that contains {delimiter!r}" + ", or name the file .txt" * (width == 1)
                    raise InputError(f"{where} has a cell under no column name. {fix}.")
                # Many TSV files quote nothing, and a stray quotation mark in one swallows the next rows.
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    raise InputError(f"{where} opens a quotation mark that spans rows: use JSON Lines.")
                row = dict(zip(names, cells, strict=False))
                row.pop("", None)
                yield where, row
            where = f"{file.name}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where} has a misplaced quotation mark: {error}.") from error
