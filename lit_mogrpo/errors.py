"""Errors whose message is all a user needs. The commands print them without a stack trace."""


class InputError(ValueError):
    """A setting, file or prompt cannot be used."""


class RewardError(RuntimeError):
    """A reward raised, timed out, or returned something other than one score per completion."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` holds."""
    if not condition:
        raise InputError(message)
