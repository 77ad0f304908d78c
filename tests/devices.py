"""The GPU if there is one, and otherwise a stand-in for its graphs that is as strict as they are."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lit_mogrpo.options import ModelOptions

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"

_NEEDS_THE_HOST = (
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "nonzero",
    "lift_fresh",
    "equal",
    "unique",
    "isin",
)


class RecordedGraph(TorchDispatchMode):
    """Replays the operators that it saw, on the very tensors, and runs no Python of the step's."""

    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.undo = [], []
        self.__enter__()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        indices = args[1] if name in ("index", "index_put", "index_put_") else ()
        if name in _NEEDS_THE_HOST or any(i is not None and i.dtype == torch.bool for i in indices):
            raise RuntimeError(f"{function} makes the host wait, which a capture does not allow.")
        if function._schema.is_mutable:
            self.undo.append((args[0], args[0].clone()))
        out = function(*args, **kwargs)
        self.calls.append((function, args, kwargs, out))
        return out

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self.undo):
            tensor.copy_(before)

    def replay(self):
        RecordedGraph.replays += 1
        for function, args, kwargs, out in self.calls:
            for kept, new in zip(tree_leaves(out), tree_leaves(function(*args, **kwargs)), strict=True):
                if kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)

    def pool(self):
        return None


def stand_in(setattr):
    """Without a GPU, let the CPU take the CUDA paths."""
    if not ON_GPU:
        setattr(torch.cuda, "CUDAGraph", RecordedGraph)
        setattr(torch.cuda, "Stream", Mock)
        setattr(torch.cuda, "current_stream", Mock)
        setattr(torch.cuda, "stream", nullcontext)
        setattr(ModelOptions, "check_device", lambda *_: None)
