"""Matching what users type, and showing them numbers."""

import math
from collections.abc import Collection, Mapping
from difflib import get_close_matches


def text_key(text: object) -> str:
    """Equal for texts that differ only in letter case and white space."""
    return " ".join(str(text).casefold().split())


def column_key(name: object) -> str:
    """`Target Language` is `target_language`."""
    return text_key(name).replace(" ", "_")


def find_column(wanted: str, columns: Collection[str]) -> str | None:
    """`wanted` as `columns` spell it."""
    if wanted in columns:
        return wanted
    return next((column for column in columns if column_key(column) == column_key(wanted)), None)


def nearest(typed: str, known: Collection[str] | Mapping[str, str]) -> str:
    """A sentence, with a space before it, that offers what may have been meant; or nothing.

    A mapping gives each name as it is to be shown.
    """
    close = get_close_matches(typed, list(map(str, known)), 1, 0.7)
    return "".join(f" Did you mean {known[n] if isinstance(known, Mapping) else n}?" for n in close)


def number(value: object, digits: int = 4) -> str:
    """A dash for what was not measured."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e7 else f"{value + 0.0:.{digits}g}"
