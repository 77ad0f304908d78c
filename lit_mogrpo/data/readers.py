"""Reading rows from the user's files."""

import csv
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lit_mogrpo.data.prompts import check_row
from lit_mogrpo.data.rows import Row
from lit_mogrpo.errors import InputError, require

MAX_BYTES = 2**31 - 1
HEADER_LINES = 20
"""How far down a table's header may be, under titles and blank rows."""

_STANDARD_COLUMNS = ("prompt", "reference")


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with `\\n` for every kind of line end."""
    try:
        require(path.stat().st_size <= MAX_BYTES, f"{path} is larger than the limit of 2 GiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (see byte {error.start}): save it as UTF-8.") from error


def read_rows(path: Path) -> list[Row]:
    """The rows of a JSON Lines, JSON, CSV or TSV file, each with a usable prompt. Blank rows are skipped."""
    readers = {".jsonl": _json_lines, ".json": _json, ".csv": _table, ".tsv": _table}
    require(path.exists(), f"The file {path} does not exist.")
    require(path.suffix.lower() in readers, f"{path} must be a file ending in one of {', '.join(readers)}.")
    rows = []
    for where, row in readers[path.suffix.lower()](read_text(path), path):
        if isinstance(row, dict):
            row = dict(zip(_column_names(list(row), where), row.values(), strict=True))
        check_row(row, where)
        rows.append(row)
    require(rows, f"{path} has no rows.")
    return rows


def read_json(path: Path) -> Iterator[tuple[str, Any]]:
    """The items of a JSON list or the lines of a JSON Lines file, each after words that say where it is."""
    return (_json if path.suffix.lower() == ".json" else _json_lines)(read_text(path), path)


def read_fields(path: Path, *fields: str) -> Iterator[Row]:
    """The objects of a JSON or JSON Lines file, which must have text in each of `fields`."""
    count = 0
    for where, item in read_json(path):
        if not (isinstance(item, dict) and all(isinstance(item.get(field), str) for field in fields)):
            raise InputError(f"{where} must be an object with text under {', '.join(fields)}.")
        count += 1
        yield item
    require(count, f"{path} has no rows.")


def _json_lines(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"{path}, line {number}", _parse_json(line, path, number)


def _json(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    items = _parse_json(text, path, 1)
    require(isinstance(items, list), f"{path} must hold a list of objects.")
    return ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))


def _parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        hint = " A file with one object a line must end in .jsonl." if path.suffix.lower() == ".json" else ""
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line} is not valid JSON: {error.msg}.{hint}") from error


def _table(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    lines = io.StringIO(text)
    skipped, delimiter, spaced, header = _find_header(lines, path)
    _column_names([name for name in header if name], f"{path}, line {skipped}")
    width = max(index for index, name in enumerate(header, 1) if name)
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    where = f"{path}, line {skipped + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if len(cells) < width:
                    raise InputError(f"{where} has {len(cells)} cell(s), but the header has {width}.")
                pairs = list(itertools.zip_longest(header, cells, fillvalue=""))
                # A first column without a name is the row index that pandas and R write.
                if any(cell.strip() and not name for name, cell in pairs[1:]):
                    raise InputError(
                        f"{where} has a cell under no column name. Quote text that contains {delimiter!r}."
                    )
                # Many TSV files quote nothing, and a stray quotation mark in one swallows the next rows.
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                    raise InputError(f"{where} opens a quotation mark that spans rows: use JSON Lines.")
                yield where, {name: cell for name, cell in pairs if name}
            where = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where} has a misplaced quotation mark: {error}.") from error


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, bool, list[str]]:
    """The first line that has a `prompt` cell under some separator.

    Returns its number, that separator, whether spaces follow the separator, and its cells.
    """
    seen: list[str] = []
    for line in itertools.islice(lines, HEADER_LINES):
        seen.append(line[:100_000])
        for delimiter in "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|":
            *above, cells = (
                next(csv.reader([s], delimiter=delimiter, skipinitialspace=True), []) for s in seen
            )
            # Under a row as full as itself, this is data that happens to say "prompt".
            titles = all(sum(map(bool, row)) < max(2, len(cells)) for row in above)
            if titles and any(cell.strip().lower() == "prompt" for cell in cells):
                return len(seen), delimiter, f"{delimiter} " in line, [cell.strip() for cell in cells]
    first = next(filter(str.strip, seen), "").strip()
    raise InputError(f"{path} has no 'prompt' column in a header row. Its first line is {first!r:.200}.")


def _column_names(names: list[str], where: str) -> list[str]:
    """Names without surrounding spaces, and the standard ones in lower case."""
    names = [name.strip() for name in names]
    names = [name.lower() if name.lower() in _STANDARD_COLUMNS else name for name in names]
    if len(set(names)) < len(names):
        raise InputError(f"{where} has two columns named {max(names, key=names.count)!r}.")
    return names
