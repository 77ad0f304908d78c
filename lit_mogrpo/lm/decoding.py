"""Three ways to fill a `Sampler` with completions. They give the same tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from lit_mogrpo.lm.attention import Layout
from lit_mogrpo.lm.cache import GroupCache
from lit_mogrpo.lm.graphs import Graphs
from lit_mogrpo.lm.head import Head
from lit_mogrpo.lm.packing import default_budget, under_budget
from lit_mogrpo.lm.sampling import Sampler
from lit_mogrpo.lm.tree import PrefixTree

STEPS_PER_LOOK = 16
FREE_ROWS = 64
"""Up to about here a GPU's step waits for the weights, so that dropping rows would not repay a new graph."""


def run_backbone(model: Any, tokens: Tensor, positions: Tensor, layout: Layout) -> Tensor:
    """The last hidden state of each of `tokens[batch, length]`, flattened, attending by `layout`."""
    return model.base_model(
        input_ids=tokens,
        position_ids=positions,
        # Without a mask, transformers would take jumps in the positions for borders between texts.
        attention_mask=torch.ones_like(tokens),
        use_cache=False,
        layout=layout,
    ).last_hidden_state.flatten(0, 1)


class _Decoder:
    """Prefills each prompt once and draws the first tokens. Each `step` then draws one more for every row."""

    def __init__(
        self, model: Any, head: Head, prompts: Sequence[list[int]], sampler: Sampler, static: bool
    ) -> None:
        self.model, self.head, self.sampler = model, head, sampler
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
        self.cache = GroupCache(lengths, sampler.group_size, sampler.max_steps, static)
        last: dict[int, Tensor] = {}
        for group in under_budget(
            prompts, default_budget(max(map(len, prompts)), 0, model.device), as_tree=True
        ):
            tree = PrefixTree([prompts[i] for i in group], model.device)
            self.cache.prefill(tree, lengths.new_tensor(group))
            hidden = run_backbone(model, tree.tokens[None], tree.positions[None], self.cache)
            last |= zip(group, hidden[torch.stack([path[-1] for path in tree.paths])], strict=True)
        logits = head.logits(torch.stack([last[i] for i in range(len(prompts))]))
        self.tokens = sampler.step(logits.repeat_interleave(sampler.group_size, dim=0), self.cache.rows)

    def going(self) -> int:
        """How many rows have not finished. Asking makes the host wait for the device."""
        return int(self.sampler.going.sum())

    def drop_finished(self) -> None:
        self.tokens = self.tokens[self.cache.keep(self.sampler.going[self.cache.rows])]

    def step(self) -> None:
        positions = self.cache.advance()
        hidden = run_backbone(self.model, self.tokens[:, None], positions[:, None], self.cache)
        self.tokens.copy_(self.sampler.step(self.head.logits(hidden), self.cache.rows))


def decode_shared(model: Any, head: Head, prompts: Sequence[list[int]], sampler: Sampler) -> None:
    """Prefill each prompt once, then decode only the rows that have not finished."""
    decoder = _Decoder(model, head, prompts, sampler, static=False)
    while going := decoder.going():
        if going < len(decoder.tokens):
            decoder.drop_finished()
        decoder.step()


def decode_static(
    model: Any, head: Head, prompts: Sequence[list[int]], sampler: Sampler, graphs: Graphs, compiled: bool
) -> None:
    """As `decode_shared`, but replaying a graph of the step, and looking at the rows only now and then."""
    decoder = _Decoder(model, head, prompts, sampler, static=True)
    step = partial(torch.compile(_Decoder.step) if compiled else _Decoder.step, decoder)
    left = sampler.max_steps - 1
    replay: Callable[[], None] | None = None
    while left and (going := decoder.going()):
        if len(decoder.tokens) > max(FREE_ROWS, 2 * going):
            decoder.drop_finished()
            replay = None
        if replay is None:
            if left == 1:
                return step()
            left, replay = left - 1, graphs.run_and_capture(step)
        for _ in range(min(left, STEPS_PER_LOOK)):
            left -= 1
            replay()


def decode_padded(
    model: Any, prompts: Sequence[list[int]], sampler: Sampler, first_group: int = 0, use_cache: bool = True
) -> None:
    """Let transformers' `generate` run the model on left-padded rows, while `sampler` picks the tokens."""

    def padded(rows: list[Tensor]) -> Tensor:
        batch = pad_sequence(rows, batch_first=True, padding_side="left")
        return batch.repeat_interleave(sampler.group_size, dim=0).to(model.device)

    ids = [torch.tensor(prompt) for prompt in prompts]
    inputs, mask = padded(ids), padded([torch.ones_like(prompt) for prompt in ids])
    first = first_group * sampler.group_size
    going = sampler.going[first : first + len(inputs)]

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        rows = going.nonzero()[:, 0]
        forced = torch.zeros_like(logits)
        if len(rows):
            forced[rows, sampler.step(logits[rows], rows + first)] = 1
        return forced

    # generate fills whatever its caller leaves unset from the model's own settings.
    own_settings, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.generate(
            input_ids=inputs,
            attention_mask=mask,
            use_cache=use_cache,
            max_new_tokens=sampler.max_steps,
            logits_processor=LogitsProcessorList([choose]),
            stopping_criteria=StoppingCriteriaList([lambda *_, **__: ~going]),
        )
    finally:
        model.generation_config = own_settings
