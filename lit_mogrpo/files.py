"""Where cached files go, writing a file so that nobody meets half of it, and reading ours back."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lit_mogrpo.errors import loading, require

PARTIAL = ".*.partial"
"""The names of files that are still being written."""


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lit_mogrpo"


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", f"{path.name}.{secrets.token_hex(4)}"))
    try:
        yield partial
    finally:
        remove(partial)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A place to write to, which becomes `path` if the block succeeds. Several writers may race."""
    with _beside(path) as partial:
        yield partial
        partial.replace(path)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """A folder to write to, which becomes `path` if the block succeeds. Other files there stay."""
    with _beside(path.absolute()) as partial:
        partial.mkdir()
        yield partial
        for file in filter(Path.is_file, partial.iterdir()):
            # safetensors makes files that only their owner can read.
            file.chmod(partial.stat().st_mode & 0o666)
        if not path.exists():
            partial.rename(path)
            return
        for file in partial.iterdir():
            file.replace(path / file.name)


def check_version(found: Any, known: int, what: object) -> None:
    require(found == known, f"{what} has format version {found}; this release reads version {known}.")


def read_stored(path: Path, version: int) -> dict[str, Any]:
    """A JSON file of ours, less its `format_version`."""
    with loading(str(path)):
        stored = json.loads(path.read_bytes())
        check_version(stored.pop("format_version"), version, path)
    return stored


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
