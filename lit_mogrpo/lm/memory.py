"""What glibc's allocator does with freed memory, which on CPU decides both speed and peak size."""

import ctypes
import os
import platform

import torch

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_MXFAST, _TRIM_THRESHOLD, _MMAP_THRESHOLD = 1, -1, -3


def keep_freed_memory(device: torch.device) -> None:
    """For the whole process, if it computes on the CPU. Call it before the model loads."""
    if device.type != "cpu" or _glibc is None:
        return
    # A page that goes back to the system has to be faulted in and zeroed again.
    _glibc.mallopt(_MMAP_THRESHOLD, 2**25)
    _glibc.mallopt(_TRIM_THRESHOLD, 2**28)
    # Fast bins hold on to the scraps between tensors, so that the holes those leave cannot join up.
    _glibc.mallopt(_MXFAST, 0)
    # What transformers' loading threads allocate, no other thread can use again.
    os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")


def release_freed_memory(device: torch.device) -> None:
    """Hand the holes in the heap back to the system."""
    if device.type == "cpu" and _glibc is not None:
        _glibc.malloc_trim(0)
