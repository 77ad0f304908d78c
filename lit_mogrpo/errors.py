"""Errors whose message is all a user needs. The commands print them without a stack trace."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A setting, file or prompt cannot be used."""


class RewardError(RuntimeError):
    """A reward raised, timed out, or returned something other than one score per completion."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def checked_seed(seed: int, key: str) -> int:
    require(type(seed) is int and seed >= 0, f"{key} must be a whole number from 0, not {seed!r}.")
    return seed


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
