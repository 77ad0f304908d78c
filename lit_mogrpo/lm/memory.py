"""Making glibc's allocator keep, for the next pass, the memory that one has freed."""

import ctypes
import os
import sys

import torch

_mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
_MXFAST, _TRIM_THRESHOLD, _MMAP_THRESHOLD = 1, -1, -3


def keep_freed_memory(device: torch.device) -> None:
    """For the whole process, if it computes on the CPU. Call it before the model loads."""
    if device.type != "cpu" or _mallopt is None:
        return
    # A page that goes back to the system has to be faulted in and zeroed again.
    _mallopt(_MMAP_THRESHOLD, 2**25)
    _mallopt(_TRIM_THRESHOLD, 2**28)
    # Fast bins hold on to the scraps between tensors, so that the holes those leave cannot join up.
    _mallopt(_MXFAST, 0)
    # What transformers' loading threads allocate, no other thread can use again.
    os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
