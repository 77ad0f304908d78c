"""Errors whose message is all a user needs. The commands print them without a stack trace."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


class InputError(ValueError):
    """A setting, file or prompt cannot be used."""


class RewardError(RuntimeError):
    """A reward raised, timed out, or returned something other than one score per completion."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def checked_seed(seed: int, key: str) -> int:
    whole = isinstance(seed, Integral) and not isinstance(seed, bool)
    require(whole and 0 <= seed < 2**32, f"{key} must be a whole number from 0 to 2^32 - 1, not {seed!r}.")
    return int(seed)


def notice(message: str) -> None:
    """Tell the user of something that was done for them, once however many ranks there are."""
    from lightning.pytorch.utilities import rank_zero_only

    rank_zero_only(logging.getLogger("lit_mogrpo").warning)(message)


@contextmanager
def loading(what: str, lines: int = 1) -> Iterator[None]:
    """Turn a failure to find or read the files of `what` into a message, of the error's first `lines`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each file format fails in its own way.
        reason = " ".join(str(error).strip().splitlines()[:lines]) or type(error).__name__
        raise InputError(f"Cannot load {what}: {reason}") from error


@contextmanager
def saving(path: object) -> Iterator[None]:
    """Turn a failure to write `path`, as on a full disk, into a short message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # torch and safetensors have errors of their own for it.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise InputError(f"Cannot write {path}: {cause}. What was saved before is intact.") from error
