"""A tiny rollout made with a model's own forward pass, for faster paths to reproduce."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_mogrpo.lm.packing import Example

log = logging.getLogger(__name__)

STEPS = 3
TOLERANCE = 1e-3
"""Of a log-prob. Rounding in float32 stays well below it."""


class Probe:
    """Two prompts that branch and differ in length, with two completions each."""

    def __init__(self, model: Any) -> None:
        vocabulary = model.config.get_text_config().vocab_size
        a, b, c, d = (vocabulary * i // 5 for i in range(1, 5))
        self.prompts = [[a, b, c, d], [a, c]]
        self.examples: list[Example] = []
        log_probs, uniforms = [], []
        for row in range(4):
            prompt, completion = self.prompts[row // 2], list[int]()
            for _ in range(STEPS):
                inputs = torch.tensor([prompt + completion], device=model.device)
                probs = model(input_ids=inputs, use_cache=False).logits[0, -1].double().softmax(-1)
                token = int(probs.topk(2).indices[row % 2 if not completion else 0])
                completion.append(token)
                log_probs.append(float(probs[token].log()))
                # The middle of the token's stretch of the cumulative distribution draws it again.
                uniforms.append(float(probs[:token].sum() + probs[token] / 2))
            self.examples.append(Example(prompt, completion, STEPS * row))
        self.log_probs = torch.tensor(log_probs)
        self.uniforms = torch.tensor(uniforms).view(2, 2, STEPS)

    def passes(self, path: Callable[["Probe"], Tensor]) -> bool:
        """Whether `path` runs, and returns the log-probs of the completions in order."""
        try:
            return bool((path(self).flatten().cpu() - self.log_probs).abs().max() < TOLERANCE)
        except Exception:  # An architecture that does not fit can fail in any way.
            log.debug("%s does not run on this model", path.__name__, exc_info=True)
            return False
