"""Reading CSV and its kin as people save them."""

import csv
import itertools
from collections.abc import Iterable
from typing import NamedTuple, TextIO

from lit_mogrpo.data.text_files import MAX_BYTES, Items
from lit_mogrpo.errors import InputError, notice, require
from lit_mogrpo.wording import column_key

HEADER_LINES = 20
"""How far down a table's header may be, under titles and blank rows."""


class Header(NamedTuple):
    above: list[str]
    """The lines before it."""
    end: int
    """The number of its last line."""
    delimiter: str
    spaced: bool
    """Whether a space follows the delimiters."""
    names: list[str]
    is_doubtful: bool
    """Right under a row as full as itself, it may be data that happens to say the name."""


def top_lines(file: TextIO) -> list[str]:
    """Those in which to look for a header. The file is left at its start."""
    lines = [line[:100_000] for line in itertools.islice(file, HEADER_LINES)]
    file.seek(0)
    return lines


def find_header(lines: list[str], column: str, delimiters: Iterable[str]) -> Header | None:
    """The first row of `lines` that names `column` under one of `delimiters`."""
    csv.field_size_limit(MAX_BYTES)
    # A quotation mark that a line leaves open may be a wrapped name, or a stray one in a title.
    closed = [line.replace('"', "") if line.count('"') % 2 else line for line in lines]
    tries = itertools.product((lines, closed), [column_key(column)], delimiters)
    found = filter(None, itertools.starmap(_header, tries))
    return min(found, key=lambda header: (header.is_doubtful, len(header.above)), default=None)


def _header(lines: list[str], key: str, delimiter: str) -> Header | None:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start, touching = 0, list[tuple[int, bool]]()
    for cells in reader:
        names, own = [cell.strip() for cell in cells], lines[start : reader.line_num]
        filled = sum(map(bool, names))
        spaced = any(cell.startswith(" ") for cell in next(csv.reader(own, delimiter=delimiter))[1:])
        if key in map(column_key, names):
            # A line of its own whose commas are followed by spaces is a title, as with a date in it.
            is_prose = len(touching) == 1 and touching[0][1] and not spaced
            doubtful = not is_prose and any(count >= max(2, len(cells)) for count, _ in touching)
            return Header(lines[:start], reader.line_num, delimiter, spaced, names, doubtful)
        start, touching = reader.line_num, [*touching, (filled, spaced)] if filled else []
    return None


def table_rows(file: TextIO, header: Header) -> Items:
    """A dict of text for each row under `header` that is not blank."""
    delimiter, names, skipped = header.delimiter, header.names, header.end
    require(
        not header.is_doubtful,
        f"{file.name}, line {skipped} may be the header, or data under one that lacks the prompt's column. "
        "Remove the lines above it, or name that column in data.columns.prompt.",
    )
    if titles := [line.strip() for line in header.above if line.strip(f"{delimiter} \n")]:
        notice(
            f"{file.name}: {len(titles)} line(s) above the header are taken for a title: {titles[0]!r:.60}"
        )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{file.name}, line {skipped} has two columns named {twice[0]!r}.")
    width = max(index for index, name in enumerate(names, 1) if name)
    # A first column without a name is the row index that pandas and R write.
    gaps = [index for index, name in enumerate(names[:width]) if index and not name]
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
