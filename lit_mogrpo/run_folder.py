"""Claiming a folder for a run."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lit_mogrpo.errors import InputError


@contextmanager
def new_run_folder(output_dir: str | Path | None, config: str) -> Iterator[Path]:
    """`output_dir`, or a new folder under `runs/`, holding `config.yaml` and nothing else.

    A run that fails before it has recorded anything gives the folder up, so that it can simply be retried.
    """
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"
    folder = Path("runs", name) if output_dir is None else Path(str(output_dir)).expanduser()
    config_file, existed = folder / "config.yaml", folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise FileExistsError
        # Of two runs that start together, only one can create the file.
        with config_file.open("x", encoding="utf-8") as file:
            file.write(config)
    except FileExistsError:
        raise InputError(f"output_dir={folder} is in use already: choose another, or remove it.") from None
    except OSError as error:
        raise InputError(f"Cannot write to output_dir={folder}: {error.strerror}.") from error
    try:
        yield folder
    except BaseException:
        if list(folder.iterdir()) == [config_file]:
            config_file.unlink()
            if not existed:
                folder.rmdir()
        raise
