"""Fetching files into a cache."""

import os
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from lit_mogrpo.errors import InputError


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lit_mogrpo"


def download(url: str, target: Path) -> None:
    """Fetch `url` unless `target` exists. The file appears whole or not at all."""
    if target.exists():
        return
    try:
        with urlopen(url, timeout=60) as response:
            content = response.read()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            partial = Path(folder) / target.name
            partial.write_bytes(content)
            partial.replace(target)
    except (OSError, HTTPException) as error:
        raise InputError(f"Cannot download {url}: {error}. Set data.path to read a local copy.") from error
