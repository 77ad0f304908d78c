"""A run's folder: what its files are called, and claiming it."""

import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lit_mogrpo.errors import InputError, require
from lit_mogrpo.files import PARTIAL, remove, whole_file

CONFIG, METRICS, COMPLETIONS = "config.yaml", "metrics.csv", "completions.jsonl"
SUMMARY, SUMMARY_FORMAT, REPORT, MODEL = "summary.json", 1, "report.html", "model"
CHECKPOINT, BEST_CHECKPOINT = "checkpoints/last.ckpt", "checkpoints/best.ckpt"
TRAINED_WITH = "trained_with.yaml"
"""In an evaluation's folder, the config of the run whose model it scored."""
POLICY = "policy.json"
"""In the model/ of a control run."""
_LOCK = ".lock"


def folder_for(output_dir: str | Path | None) -> Path:
    """`output_dir`, or a new name under `runs/`."""
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"
    return Path("runs", name) if output_dir is None else Path(str(output_dir)).expanduser()


def write_config(folder: Path, config: str) -> None:
    with whole_file(folder / CONFIG) as partial:
        partial.write_text(config, encoding="utf-8")


@contextmanager
def claim(folder: Path, config: str, continues: bool = False) -> Iterator[None]:
    """Keep other runs out of `folder`. Unless this one `continues` what is there, it must be empty.

    A new run that fails before it has recorded anything gives the folder up, so that it can be retried.
    """
    existed, in_use = folder.exists(), f"output_dir={folder} is in use already"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not existed:
                stack.callback(_remove_if_empty, folder)
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise InputError(f"{in_use}, by a run that is still going.") from None
        except OSError as error:
            raise InputError(f"Cannot write to output_dir={folder}: {error.strerror}.") from error
        stack.callback(_release, folder)
        require(continues or not _contents(folder), f"{in_use}: choose another, or set resume=auto.")
        for leftover in (*folder.glob(PARTIAL), *folder.glob(f"checkpoints/{PARTIAL}")):
            remove(leftover)
        if not continues:
            write_config(folder, config)
        try:
            yield
        except BaseException:
            if not continues and _contents(folder) == [CONFIG]:
                (folder / CONFIG).unlink()
            raise


def is_claimed(folder: Path) -> bool:
    """Whether a run is going in `folder`. One that was killed leaves the lock's file, but not the lock."""
    if (folder / _LOCK).exists():
        try:
            with FileLock(folder / _LOCK, timeout=0):
                pass
        except OSError as error:
            return isinstance(error, Timeout)
    return False


def _contents(folder: Path) -> list[str]:
    """All but what a killed run may have left lying."""
    return [path.name for path in folder.iterdir() if path.name != _LOCK and not path.match(PARTIAL)]


def _release(folder: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file, and the lock removes it there itself.
        (folder / _LOCK).unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
