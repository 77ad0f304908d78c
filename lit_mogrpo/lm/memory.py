"""Keeping the process's memory close to what its tensors need."""

import ctypes
import sys

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_freed_memory() -> None:
    """Hand the holes in glibc's heap back to the system.

    Gradients settle among the freed activations of a pass, and the next pass, of another size, does not fit
    what is left between them.
    """
    if _malloc_trim is not None:
        _malloc_trim(0)
