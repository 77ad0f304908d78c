import copy
import json
from pathlib import Path

import pytest
import torch
from tiny import ARCHITECTURES, EOS, fit, make_model, plain_log_probs, save_model
from torch.testing import assert_close

from lit_mogrpo.lm import packing
from lit_mogrpo.lm.policy import LanguagePolicy
from lit_mogrpo.lm.sampling import Sampler
from lit_mogrpo.options import RolloutOptions

PROMPTS = [[0, 5, 9, 4, 4, 20, 7, 11, 30, 8, 3], [0, 5, 9, 12], [6], [0, 5, 9, 12]]
ENDS = {EOS, 10, 17}


def uniforms(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def completions(rollout):
    rows = zip(rollout.actions.flatten(0, 1).tolist(), rollout.lengths.flatten().tolist(), strict=True)
    return [tokens[:length] for tokens, length in rows]


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_greedy_sampling_matches_generate(kind):
    model = make_model(kind)
    policy = LanguagePolicy(copy.deepcopy(model))
    rollout = policy.sample(PROMPTS, uniforms(4, 2, 20), RolloutOptions(top_k=1), ENDS)
    expected = []
    for prompt in PROMPTS:
        ids = torch.tensor([prompt])
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=20,
            eos_token_id=list(ENDS),
        )
        expected += [output[0, len(prompt) :].tolist()] * 2
    assert completions(rollout) == expected


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_sampled_log_probs_are_the_models_own_as_rows_drop_out(kind):
    model = make_model(kind)
    policy = LanguagePolicy(copy.deepcopy(model))
    rollout = policy.sample(PROMPTS, uniforms(4, 5, 20), RolloutOptions(temperature=0.7), ENDS)
    assert len(rollout.lengths.unique()) >= 3
    with torch.no_grad():
        expected = [
            plain_log_probs(model, PROMPTS[i // 5], c, 0.7) for i, c in enumerate(completions(rollout))
        ]
    assert_close(rollout.log_probs[rollout.mask], torch.cat(expected), atol=5e-5, rtol=0)


@pytest.mark.parametrize("pads_left", [True, False])
def test_shared_and_padded_decoding_draw_the_same_tokens(pads_left):
    shared, padded = LanguagePolicy(make_model()), LanguagePolicy(make_model())
    padded.model.set_attn_implementation("sdpa")
    padded.shares_prefixes, padded.pads_left = False, pads_left
    first, second = (p.sample(PROMPTS, uniforms(4, 5, 20), RolloutOptions(), ENDS) for p in (shared, padded))
    assert completions(first) == completions(second)
    assert_close(first.entropy, second.entropy, atol=1e-4, rtol=0)


def test_prompts_run_once_and_finished_rows_not_at_all():
    policy, seen = LanguagePolicy(make_model()), []
    policy.model.model.embed_tokens.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0].numel())
    )
    rollout = policy.sample(PROMPTS, uniforms(4, 5, 20), RolloutOptions(), ENDS)
    assert seen[0] == 11 + 1 + 1
    assert sum(seen[1:]) == (rollout.lengths - 1).sum()


def test_prompts_are_prefilled_a_few_at_a_time_for_the_same_samples(monkeypatch):
    policy, seen = LanguagePolicy(make_model("gemma2")), []
    prompts = [*PROMPTS, [9, 8, 7, 6, 5, 4, 3, 2], [0, 4, 4, 4, 4, 4, 4]]
    whole = policy.sample(prompts, uniforms(6, 3, 20), RolloutOptions(), ENDS)
    monkeypatch.setitem(packing.DEFAULT_BUDGET, "cpu", 1)
    policy.model.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    assert_close(vars(policy.sample(prompts, uniforms(6, 3, 20), RolloutOptions(), ENDS)), vars(whole))
    assert seen[:2] == [(1, 19), (1, 8)]


def test_each_eos_id_ends_a_completion_and_counts_as_finished():
    rollout = LanguagePolicy(make_model()).sample(PROMPTS, uniforms(4, 16, 10), RolloutOptions(), ENDS)
    texts = completions(rollout)
    assert {text[-1] for text in texts} >= ENDS
    assert not any(ENDS & set(text[:-1]) for text in texts)
    assert rollout.truncated.flatten().tolist() == [text[-1] not in ENDS for text in texts]
    assert rollout.truncated.any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.5, 0, 0.15, 0.25]),
        ({"temperature": 0.5}, [1, 25, 0, 2.25, 6.25]),
        ({"top_k": 3}, [0, 0.5, 0, 0.15, 0.25]),
        ({"top_p": 0.7}, [0, 0.5, 0, 0, 0.25]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_follow_the_distribution(options, expected):
    count, expected = 10_000, torch.tensor(expected) / sum(expected)
    grid = torch.linspace(0, 1 - 2**-24, count).view(1, count, 1)
    sampler = Sampler(grid, RolloutOptions(**{"temperature": 1.0} | options), ())
    logits = torch.tensor([0.1, 0.5, 0, 0.15, 0.25]).log()
    tokens = sampler.step(logits.expand(count, -1), torch.arange(count))
    shares = tokens.bincount(minlength=5) / count
    assert_close(shares, expected, atol=3e-4, rtol=0)
    assert not shares[expected == 0].any()
    entropy = torch.distributions.Categorical(logits=logits / sampler.options.temperature).entropy()
    assert_close(sampler.rollout().entropy[0, 0, 0], entropy)


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
def test_the_models_generation_config_changes_no_sample(kind, tmp_path):
    name = save_model(tmp_path, kind)
    before = fit(name)[1].results[0].rollout
    file = Path(name, "generation_config.json")
    edits = {"do_sample": True, "temperature": 0.1, "top_k": 2, "top_p": 0.3, "repetition_penalty": 5.0}
    file.write_text(json.dumps(json.loads(file.read_text()) | edits | {"min_new_tokens": 9, "num_beams": 2}))
    assert fit(name)[1].results[0].rollout.completion_ids == before.completion_ids


def test_eos_ids_of_the_generation_config_are_known_and_left_out_of_the_text(tmp_path):
    name = save_model(tmp_path)
    Path(name, "generation_config.json").write_text(json.dumps({"eos_token_id": [3, 7, 11]}))
    rollout = fit(name, rollout={"group_size": 32})[1].results[0].rollout
    assert {EOS, 3, 7, 11} <= {ids[-1] for group in rollout.completion_ids for ids in group}
    assert not set("aei") & set("".join(text for group in rollout.completions for text in group))


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2"])
def test_the_policys_model_still_generates_as_usual(kind):
    ids = torch.tensor([[EOS, EOS, 0, 5, 9], [0, 7, 8, 9, 4]])
    options = {"attention_mask": ids != EOS, "max_new_tokens": 12, "do_sample": False}
    ours = LanguagePolicy(make_model(kind)).model.generate(ids, **options)
    assert torch.equal(ours, make_model(kind).generate(ids, **options))


def test_a_model_whose_own_cache_is_wrong_decodes_without_it():
    model = make_model("lfm2")
    model.model.layers[0].register_forward_hook(lambda _, inputs, out: out * (1 + (out.shape[1] == 1)))
    policy = LanguagePolicy(model)
    rollout = policy.sample(PROMPTS[:2], uniforms(2, 2, 6), RolloutOptions(temperature=1.0), ())
    expected = [plain_log_probs(model, PROMPTS[i // 2], c) for i, c in enumerate(completions(rollout))]
    assert not policy.caches
    assert_close(rollout.log_probs.flatten(), torch.cat(expected), atol=5e-5, rtol=0)
