"""The packed training pass against one plain forward pass per sequence."""

import copy
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import (
    ARCHITECTURES,
    SHARED,
    VOCABULARY,
    assert_close_overall,
    gradient,
    make_model,
    plain_log_probs,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from lit_mogrpo.lm import head
from lit_mogrpo.lm.packing import Example, make_packs
from lit_mogrpo.lm.policy import LanguagePolicy
from lit_mogrpo.lm.tree import PrefixTree

CPU = torch.device("cpu")
STEPS = 30


def make_examples():
    """Prompts of unlike length with a common start; completions that repeat, branch and nest."""
    rng = random.Random(0)

    def text(length):
        return [rng.randrange(2, len(VOCABULARY)) for _ in range(length)]

    system, pairs = text(5), []
    for prompt in (system + text(14), system + text(3), text(1)):
        common = text(9)
        completions = [common + text(STEPS - 9), common + text(4), common, common, text(1), text(17)]
        pairs += [(prompt, completion) for completion in completions]
    return [Example(prompt, completion, STEPS * i) for i, (prompt, completion) in enumerate(pairs)]


def packed_log_probs(policy, examples, budget, temperature=0.7):
    packs = policy.packs(examples, budget)
    order = torch.cat([pack.steps for pack in packs]).argsort()
    return torch.cat([policy(pack, temperature) for pack in packs])[order]


def assert_matches_plain(model, budget):
    examples, policy = make_examples(), LanguagePolicy(copy.deepcopy(model)).train()
    expected = torch.cat([plain_log_probs(model, e.prompt, e.completion, 0.7) for e in examples])
    actual = packed_log_probs(policy, examples, budget)
    assert_close(actual, expected, atol=5e-5, rtol=0)
    direction = torch.randn(len(expected))
    actual.backward(direction)
    expected.backward(direction)
    assert_close_overall(gradient(policy), gradient(model), 2e-5)


@pytest.mark.parametrize("budget", [1, 70, 10_000])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_log_probs_and_gradients_match_a_plain_forward_pass(kind, budget):
    assert_matches_plain(make_model(kind), budget)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_architecture_takes_the_fastest_path_that_fits_it(kind):
    policy = LanguagePolicy(make_model(kind))
    assert policy.shares_prefixes == (kind in SHARED)
    assert (policy.head is None) == (kind == "bert")


def test_a_model_that_mixes_tokens_without_saying_so_is_not_packed():
    def mix(module, inputs, output):
        return output + torch.nn.functional.pad(output, (0, 0, 1, -1))

    model = make_model()
    model.model.layers[0].mlp.register_forward_hook(mix)
    assert not LanguagePolicy(copy.deepcopy(model)).shares_prefixes
    assert_matches_plain(model, 70)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "phi"])
def test_logits_are_held_a_chunk_at_a_time(kind, monkeypatch):
    vocabulary, widths = 1009, set()
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 100 * 150)
    model = make_model(kind, vocab_size=vocabulary)
    assert_matches_plain(model, 10_000)

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor) and out.ndim == 2 and len(out) == rows:
                widths.add(out.shape[1])
            return out

    policy = LanguagePolicy(model)
    (pack,) = policy.packs(make_examples(), 10_000)
    rows = len(pack.rows.unique())
    with Watch():
        policy(pack, 0.7).sum().backward()
    assert max(widths) == 64


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=40), min_size=1, max_size=12))
def test_a_tree_has_one_node_for_each_distinct_prefix(sequences):
    tree = PrefixTree(sequences, CPU)
    assert len(tree.tokens) == len({tuple(s[: i + 1]) for s in sequences for i in range(len(s))})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == sequence
        assert tree.positions[path].tolist() == list(range(len(sequence)))


@pytest.mark.parametrize("as_tree", [True, False])
def test_packs_keep_to_the_budget(as_tree):
    packs = make_packs(make_examples(), 60, as_tree, CPU)
    sizes = [pack.size for pack in packs]
    assert 48 <= sizes[0] == max(sizes) <= 60
    assert len(packs) < len(make_examples())


@pytest.mark.parametrize("completion", [8, 100, 250, 1000])
@pytest.mark.parametrize("prompt", [10, 200, 300, 1000])
def test_by_default_computing_the_prompt_again_adds_under_two_thirds(prompt, completion):
    examples = [Example([1] * prompt, [g] * completion, 0) for g in range(2, 10)]
    tokens = sum(pack.size for pack in make_packs(examples, None, True, CPU))
    assert tokens < 5 / 3 * (prompt + 8 * completion)


def test_arithmetic_grows_linearly_with_the_group_size():
    # Soft-capped attention is made of plain matrix products, which the counter knows.
    policy = LanguagePolicy(make_model("gemma2"))

    def operations(size):
        examples = [Example([5] * 20, [2 + g % 32, 2 + g // 32] + [7] * 28, STEPS * g) for g in range(size)]
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            packed_log_probs(policy, examples, 100_000)
        return counter.get_total_flops()

    assert 7 < operations(80) / operations(8) < 10.5
