"""From a source's items to rows: naming their columns, and checking them."""

import itertools
from collections.abc import Mapping
from typing import Any

from lit_mogrpo.data.prompts import check_row
from lit_mogrpo.data.rows import Row
from lit_mogrpo.data.text_files import Items
from lit_mogrpo.errors import InputError, notice, require
from lit_mogrpo.wording import column_key, find_column

MAX_ROWS = 5_000_000

_STANDARD = ("prompt", "reference", "target_language")


def check_count(rows: int, source: object) -> None:
    require(rows <= MAX_ROWS, f"{source} has more than the limit of {MAX_ROWS:,} rows.")


class ColumnMap:
    """`mapping` gives, for a name that rows are to have, the source's column of another name."""

    def __init__(self, mapping: Mapping[str, str | None] | None = None) -> None:
        require(
            mapping is None
            or (
                isinstance(mapping, Mapping) and not any(isinstance(v, list | dict) for v in mapping.values())
            ),
            f"data.columns must map names to your columns, as in {{prompt: question}}, not {mapping!r}.",
        )
        self.mapping = {_own_name(str(k)): str(v) for k, v in (mapping or {}).items() if v is not None}
        self.prompt = self.mapping.get("prompt", "prompt")
        self._splits_chats = column_key(self.mapping.get("reference")) == column_key(self.prompt)

    def rows(self, items: Items, source: object) -> list[Row]:
        """Each with a usable prompt. An item that is bare text is a prompt, and a blank one is skipped."""
        rows: list[Row] = []
        plans: dict[tuple[str, ...], dict[str, str]] = {}
        for where, item in items:
            item = {"prompt": item} if isinstance(item, str) else item
            if not isinstance(item, dict):
                raise InputError(f"{where} must be an object with a {self.prompt!r}, not {item!r:.60}.")
            if all(map(_is_blank, item.values())):
                continue
            if (names := tuple(item)) not in plans:
                plans[names] = self._plan(names, where)
            row = {name: item[column] for name, column in plans[names].items()}
            check_row(row, where)
            if self._splits_chats and isinstance(chat := row["prompt"], list):
                require(len(chat) > 1 and _is_answered(chat), f"{where}: the chat does not end in an answer.")
                row["prompt"], row["reference"] = chat[:-1], chat[-1]["content"]
            rows.append(row)
            if len(rows) > MAX_ROWS:
                check_count(len(rows), source)
        require(rows, f"{source} has no rows.")
        for name in self.mapping.keys() - set(itertools.chain(*plans.values())):
            raise self.missing(name, source, _listed(dict.fromkeys(itertools.chain(*plans))))
        if answered := sum(_is_answered(row["prompt"]) for row in rows):
            notice(
                f"{source}: {answered} chat(s) end in an assistant's message, which will be continued. "
                f"If that is the answer, set data.columns.reference={self.prompt}."
            )
        return rows

    def missing(self, name: str, where: object, found: str) -> InputError:
        column = self.mapping.get(name, name)
        return InputError(
            f"{where} has no {column!r} column{found}. Say which it is: data.columns.{name}=NAME."
        )

    def _plan(self, columns: tuple[str, ...], where: str) -> dict[str, str]:
        """A row's names, each with the column that it takes."""
        mapped = {name: find_column(column, columns) for name, column in self.mapping.items()}
        plan = {name: column for name, column in mapped.items() if column is not None}
        for column in columns:
            name = _own_name(column)
            if column not in mapped.values() and name not in mapped:
                require(name not in plan, f"{where} has two columns named {name!r}.")
                plan[name] = column
        if "prompt" not in plan:
            raise self.missing("prompt", where, _listed(columns))
        return plan


def _own_name(column: str) -> str:
    return key if (key := column_key(column)) in _STANDARD else column.strip()


def _is_answered(prompt: Any) -> bool:
    return isinstance(prompt, list) and prompt[-1]["role"] == "assistant"


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _listed(columns: Any) -> str:
    return f", only: {', '.join(columns):.200}"
