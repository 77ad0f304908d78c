"""Replaying a step from a CUDA graph, which launches all its kernels with one call."""

from collections.abc import Callable
from typing import Any

import torch


class Graphs:
    """Captures steps, of which only the latest may be replayed: they share their memory."""

    def __init__(self) -> None:
        self._stream: Any = None
        self._latest: Any = None

    def run_and_capture(self, step: Callable[[], None]) -> Callable[[], None]:
        """Take `step` once, and return what takes it again. It must keep all its state in fixed tensors."""
        self._stream = self._stream or torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            # What is set up on first use, such as cuBLAS's workspace or compiled code, cannot be captured.
            step()
            # torch.cuda.graph would empty the allocator's cache, for the training passes to fill again.
            graph.capture_begin(self._latest and self._latest.pool(), capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        self._latest = graph
        return graph.replay
