"""How a command ends on an error of ours."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lit_mogrpo.errors import InputError, RewardError

FULL_ERROR = "HYDRA_FULL_ERROR"


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, RewardError) as error:
        if os.environ.get(FULL_ERROR) == "1":
            raise
        sys.exit(f"\nerror: {error}")
