"""Two ways to fill a `Sampler` with completions. They give the same tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from lit_mogrpo.lm.attention import Layout
from lit_mogrpo.lm.cache import GroupCache
from lit_mogrpo.lm.head import Head
from lit_mogrpo.lm.linear import prepacked_linears
from lit_mogrpo.lm.sampling import Sampler
from lit_mogrpo.lm.tree import PrefixTree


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


def decode_shared(model: Any, head: Head, prompts: Sequence[list[int]], sampler: Sampler) -> None:
    """Prefill each prompt once, then decode only the rows that have not finished."""
    tree = PrefixTree(prompts, model.device)
    cache = GroupCache(tree, sampler.group_size, sampler.max_steps)
    with prepacked_linears(model):
        hidden = run_backbone(model, tree.tokens[None], tree.positions[None], cache)
        last = torch.stack([path[-1] for path in tree.paths])
        logits = head.logits(hidden[last]).repeat_interleave(sampler.group_size, dim=0)
        rows = torch.arange(len(logits), device=model.device)
        while True:
            tokens, going = sampler.step(logits, rows)
            count = int(going.sum())
            if count == 0:
                return
            kept = None
            if count < len(rows):
                # The last rows fill the gaps, so that the cache of the others stays where it is.
                kept = torch.arange(count, device=rows.device)
                kept[~going[:count]] = going[count:].nonzero()[:, 0] + count
                rows, tokens = rows[kept], tokens[kept]
            positions = cache.advance(kept)
            logits = head.logits(run_backbone(model, tokens[:, None], positions[:, None], cache))


def decode_padded(
    model: Any, prompts: Sequence[list[int]], sampler: Sampler, first_group: int = 0, use_cache: bool = True
) -> None:
    """Let transformers' `generate` run the model on left-padded rows, while `sampler` picks the tokens."""

    def padded(rows: list[Tensor]) -> Tensor:
        batch = pad_sequence(rows, batch_first=True, padding_side="left")
        return batch.repeat_interleave(sampler.group_size, dim=0).to(model.device)

    ids = [torch.tensor(prompt) for prompt in prompts]
    inputs, mask = padded(ids), padded([torch.ones_like(prompt) for prompt in ids])
    going = torch.ones(len(inputs), dtype=torch.bool, device=model.device)

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        rows = going.nonzero()[:, 0]
        forced = torch.zeros_like(logits)
        if len(rows):
            tokens, going[rows] = sampler.step(logits[rows], rows + first_group * sampler.group_size)
            forced[rows, tokens] = 1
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
