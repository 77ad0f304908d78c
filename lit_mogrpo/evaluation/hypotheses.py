"""Reading a file of outputs, and lining it up with the test split."""

import logging
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from lit_mogrpo.data import PromptDataModule
from lit_mogrpo.data.prompts import check_characters
from lit_mogrpo.data.text_files import json_items, open_text, plain_lines
from lit_mogrpo.data.wmt import CANARY
from lit_mogrpo.errors import InputError, require
from lit_mogrpo.wording import column_key, text_key

log = logging.getLogger(__name__)

TEXT_FIELDS = ("completion", "hypothesis", "output", "translation", "response", "text")
PROMPT_FIELDS = ("prompt", "instruction", "source")

# Some systems translated the canary's words, but they kept its number.
_CANARY = re.compile(rf"{CANARY}|[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-", re.IGNORECASE)


def read_hypotheses(path: Path, data: PromptDataModule) -> list[str]:
    """One output for each of `data.test_rows`, from a file that names those or covers the whole split."""
    suffix = path.suffix.lower()
    require(
        suffix not in (".csv", ".tsv", ".xlsx", ".parquet"),
        f"{path} looks like a table: give plain text with one output a line, or JSON Lines.",
    )
    is_json = suffix in (".json", ".jsonl")
    with open_text(path) as file:
        if is_json:
            records = [_record(item, where) for where, item in json_items(file)]
        else:
            records = [(None, line) for _, line in plain_lines(file)]
    first_row = data.test_split[0]
    canary = bool(records and _CANARY.search(records[0][1]) and not _CANARY.search(str(first_row["prompt"])))
    records = records[canary:]

    size = len(data.test_split)
    while not is_json and len(records) > size and not records[-1][1].strip():
        records.pop()
    named = bool(records) and all(prompt is not None for prompt, _ in records)
    if named and len(records) == len(data.test_rows):
        return _by_prompt(records, data.test_rows, path)
    has = "the test split has"
    if data.tests_on_validation:
        has = "the data has no test split (see data.test_path), and holds out"
    require(
        len(records) == size,
        f"{path} has {len(records)} output(s){' after its canary line' if canary else ''}, but {has} {size} "
        "prompts. Give one for each, with an empty line for an empty output.",
    )
    if not is_json and not records[-1][1].strip():
        log.warning(
            "The last output in %s is empty. If a line is missing instead, the rest are shifted.", path
        )
    texts = _by_prompt(records, data.test_split, path) if named else [text for _, text in records]
    return [texts[index] for index in data.test_indices]


def _record(item: Any, where: str) -> tuple[Any, str]:
    """The prompt that an item says it answers, if it does, and its text."""
    given = item if isinstance(item, dict) else {TEXT_FIELDS[0]: item}
    fields = {column_key(name): value for name, value in given.items()}
    names = [name for name in TEXT_FIELDS if name in fields]
    if len(names) != 1 or not isinstance(fields[names[0]], str):
        raise InputError(
            f"{where} must be text, or an object with text under exactly one of: {', '.join(TEXT_FIELDS)}."
        )
    check_characters(fields[names[0]], where)
    return next((fields[name] for name in PROMPT_FIELDS if name in fields), None), fields[names[0]]


def _by_prompt(records: list[tuple[Any, str]], rows: list[dict[str, Any]], path: Path) -> list[str]:
    answers: dict[str, deque[str]] = defaultdict(deque)
    for prompt, text in records:
        answers[text_key(prompt)].append(text)
    texts = []
    for row in rows:
        found = answers[text_key(row["prompt"])] or answers[text_key(row.get("source", ""))]
        if not found:
            raise InputError(f"{path} has no output for the test prompt {row['prompt']!r:.200}.")
        texts.append(found.popleft())
    return texts
