"""oneDNN, the leaner layers and decoding's copies of the weights, against the models as they come."""

import copy
import pickle

import pytest
import torch
from peft import LoraConfig, get_peft_model
from ranks import Job, command, metrics, moments, tiny_run
from test_packing import assert_matches_plain, make_examples, packed_log_probs
from test_sampling import ENDS, PROMPTS, completions, uniforms
from tiny import (
    ARCHITECTURES,
    SHARED,
    assert_close_overall,
    fit,
    gradient,
    make_model,
    plain_log_probs,
    weights,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.llama.modeling_llama import LlamaMLP

from lit_mogrpo import linear
from lit_mogrpo.lm import blocks
from lit_mogrpo.lm import policy as policy_module
from lit_mogrpo.lm.policy import LanguagePolicy
from lit_mogrpo.options import RolloutOptions

needs_onednn = pytest.mark.skipif(not linear._AVAILABLE, reason="oneDNN is for x86")


@pytest.fixture(autouse=True)
def tiny_weights_suit_onednn(monkeypatch):
    monkeypatch.setattr(linear, "MIN_WEIGHTS", 1)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def assert_samples_match(policy, model):
    rollout = policy.sample(PROMPTS, uniforms(4, 3, 12), RolloutOptions(), ENDS)
    expected = [plain_log_probs(model, PROMPTS[i // 3], c, 0.7) for i, c in enumerate(completions(rollout))]
    assert_close(rollout.log_probs[rollout.mask], torch.cat(expected), atol=5e-5, rtol=0)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_onednn_gives_the_plain_log_probs_gradients_and_samples(kind):
    model = make_model(kind)
    policy = LanguagePolicy(copy.deepcopy(model))
    assert policy.shares_prefixes == (kind in SHARED)
    assert_samples_match(policy, model)
    assert_matches_plain(model, 150)


@needs_onednn
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_no_product_with_a_weight_is_left_to_mkl_and_siblings_share_one(kind):
    policy = LanguagePolicy(make_model(kind))
    with Operators() as training:
        packed_log_probs(policy, make_examples(), 10_000).sum().backward()
    assert not {"mm", "addmm", "linear"} & set(training.names)
    with Operators() as decoding:
        policy.sample(PROMPTS, uniforms(4, 2, 5), RolloutOptions(), ())
    assert decoding.names.count("_linear_pointwise") == 5 * (2 * 4 + 1)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen2", {"target_modules": "all-linear"}),
        ("llama", {"target_modules": ["k_proj", "up_proj", "down_proj"], "rank_pattern": {"k_proj": 5}}),
        ("llama", {"target_modules": ["q_proj", "o_proj"], "use_dora": True}),
        ("qwen2", {"target_modules": ["v_proj"], "lora_bias": True, "use_rslora": True}),
        ("llama", {"target_modules": [], "target_parameters": ["q_proj.weight"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    ],
)
def test_adapters_sample_and_train_as_in_peft(kind, changes):
    plain = get_peft_model(make_model(kind), LoraConfig(r=3, lora_alpha=7, **changes)).eval()
    for parameter in (p for p in plain.parameters() if p.requires_grad):
        parameter.data += 0.1 * torch.randn_like(parameter)
    adapted, examples = copy.deepcopy(plain), make_examples()
    policy = LanguagePolicy(adapted.get_base_model(), adapted)
    assert policy.shares_prefixes
    assert_samples_match(policy, plain)
    assert torch.equal(weights(policy), weights(plain))
    expected = torch.cat([plain_log_probs(plain, e.prompt, e.completion, 0.7) for e in examples])
    (packed_log_probs(policy, examples, 150) + expected).backward(torch.randn(len(expected)))
    assert_close_overall(gradient(policy), gradient(plain), 2e-5)


@needs_onednn
def test_frozen_weights_are_held_once_while_decoding_and_come_back_after_an_error():
    policy = LanguagePolicy(make_model().requires_grad_(False))
    before = copy.deepcopy(policy.state_dict())
    with pytest.raises(KeyError), policy.decoding():  # noqa: PT012
        assert not any(p.numel() for name, p in policy.named_parameters() if "_proj" in name)
        with Operators() as seen:
            assert_samples_match(policy, make_model())
        assert "_reorder_linear_weight" not in seen.names
        raise KeyError
    assert_close(policy.state_dict(), before, atol=0, rtol=0)
    assert len({p.untyped_storage().data_ptr() for p in policy.parameters()}) == len([*policy.parameters()])


def test_a_model_with_lean_layers_can_be_pickled():
    model = pickle.loads(pickle.dumps(LanguagePolicy(make_model()).model))
    assert_close(plain_log_probs(model, [0, 5], [6, 7]), plain_log_probs(make_model(), [0, 5], [6, 7]))


def test_an_mlp_with_other_code_is_left_alone():
    class Clamped(LlamaMLP):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x).clamp(max=1e6))

    model = make_model()
    model.model.layers[0].mlp.__class__ = Clamped
    LanguagePolicy(model)
    assert ["forward" in vars(layer.mlp) for layer in model.model.layers] == [False, True]


def test_lean_layers_that_fail_the_probe_are_undone(monkeypatch):
    monkeypatch.setattr("lit_mogrpo.lm.layers._rms_norm", lambda norm, states: 2 * states)
    assert_matches_plain(make_model(), 150)


def test_a_loaded_model_keeps_its_lean_layers_through_a_step(llama):
    module, _ = fit(llama)
    assert "forward" in vars(module.policy.model.model.norm)


def test_a_third_less_is_held_for_the_backward_pass(monkeypatch):
    def held():
        policy = LanguagePolicy(make_model(intermediate_size=96, num_hidden_layers=6))
        (pack,) = policy.packs(make_examples(), 10_000)
        with torch.profiler.profile(profile_memory=True) as profile:
            log_probs = policy(pack, 1.0)
        assert log_probs.requires_grad
        return sum(event.self_cpu_memory_usage for event in profile.key_averages())

    lean = held()
    monkeypatch.setattr(policy_module, "use_lean_layers", lambda _: [])
    assert 0 < lean < 0.72 * held()


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_blocks_of_unlike_width_go_through_separate_calls(kind, monkeypatch):
    monkeypatch.setitem(blocks.PAIRS_PER_CALL, "cpu", 200)
    (pack,) = LanguagePolicy(make_model(kind)).packs(make_examples(), 10_000)
    assert len(blocks.BlockLayout(pack.inputs)._batches) >= 3
    assert_matches_plain(make_model(kind), 10_000)


def test_a_tied_weights_gradient_adds_up_over_passes():
    model, examples = make_model(), make_examples()
    policy = LanguagePolicy(copy.deepcopy(model))
    for pack in policy.packs(examples, 70):
        policy(pack, 1.0).sum().backward()
    sum(plain_log_probs(model, e.prompt, e.completion).sum() for e in examples).backward()
    assert policy.head.tied
    assert_close_overall(gradient(policy), gradient(model), 2e-5)


def on_onednn(*arguments):
    linear.MIN_WEIGHTS = 1
    command(*arguments)


@pytest.mark.parametrize("lora", [(), ("lora.rank=3",)], ids=["full", "lora"])
def test_zero3_makes_the_same_update_on_onednn(llama, tmp_path, lora):
    common = [*tiny_run(llama, tmp_path), *lora, "trainer.max_steps=2", "model.micro_batch_tokens=60"]
    sharded = ["trainer.devices=2", "data.batch_size=2", "strategy=zero3"]
    jobs = (
        Job(1, command, *common, f"output_dir={tmp_path}/one"),
        Job(2, on_onednn, *common, *sharded, f"output_dir={tmp_path}/two"),
    )
    assert [job.wait() for job in jobs] == [[0], [0, 0]]
    assert metrics(tmp_path / "two")[-2]["log_prob_gap"] < 1e-5
    assert_close_overall(moments(tmp_path / "two"), moments(tmp_path / "one"), 1e-3)
