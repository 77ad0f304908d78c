"""Reading text, lines and JSON, with errors that name the place."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from lit_mogrpo.errors import InputError, require

MAX_BYTES = 2**31 - 1

Items = Iterator[tuple[str, Any]]
"""What a file holds, each item after words that say where it is."""


@contextmanager
def open_text(path: Path, encoding: str | None = None, setting: str | None = None) -> Iterator[TextIO]:
    """With `\\n` for every kind of line end.

    `encoding` is that of a file without a byte-order mark, and `setting` the key by which users give it.
    """
    try:
        require(path.stat().st_size <= MAX_BYTES, f"{path} is larger than the limit of 2 GiB.")
        with path.open("rb") as raw:
            marked = json.detect_encoding(raw.read(4))
        encoding = encoding if encoding and marked == "utf-8" else marked
        with path.open(encoding=encoding) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        # The error counts from the start of a buffer.
        before = b""
        try:
            path.read_bytes().decode(str(encoding))
        except UnicodeDecodeError as whole:
            before = whole.object[: whole.start]
        line = len(re.findall("\r\n?|\n", before.decode(str(encoding), "replace"))) + 1
        fix = f", or set {setting}: cp932 for Excel's Shift-JIS, cp1252 for its Western text" * bool(setting)
        name = str(encoding).upper().removesuffix("-SIG")
        raise InputError(f"{path}, line {line} is not {name} text. Save the file as UTF-8{fix}.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def plain_lines(file: TextIO) -> Items:
    """Every line, blank ones too, of a file that is not JSON Lines under another name."""
    first = list(itertools.islice(file, 2))
    filled = [line.strip() for line in first if line.strip()]
    require(
        not (filled and all(line.startswith('{"') and line.endswith("}") for line in filled)),
        f"{file.name} looks like JSON Lines: rename it to end in .jsonl.",
    )
    for number, line in enumerate(itertools.chain(first, file), 1):
        yield f"{file.name}, line {number}", line.removesuffix("\n")


def json_items(file: TextIO) -> Items:
    """The items of a JSON list, or the lines of JSON Lines, whichever the file holds."""
    first = next(filter(str.strip, file), "").strip()
    file.seek(0)
    if first.startswith("[") or first == "{":
        items = _parse(file.read(), file.name, 1)
        require(isinstance(items, list), f"{file.name} must hold a list of objects, or one object a line.")
        yield from ((f"{file.name}, item {number}", item) for number, item in enumerate(items, 1))
        return
    for number, line in enumerate(file, 1):
        if not line.isspace():
            yield f"{file.name}, line {number}", _parse(line.rstrip("\n"), file.name, number)


def read_fields(path: Path, *fields: str) -> Iterator[dict[str, Any]]:
    """The objects of a JSON or JSON Lines file, which must have text in each of `fields`."""
    count = 0
    with open_text(path) as file:
        for where, item in json_items(file):
            if not (isinstance(item, dict) and all(isinstance(item.get(field), str) for field in fields)):
                raise InputError(f"{where} must be an object with text under {', '.join(fields)}.")
            count += 1
            yield item
    require(count, f"{path} has no rows.")


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line, reason = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"{name}, line {line} is not valid JSON: {reason}.") from error
