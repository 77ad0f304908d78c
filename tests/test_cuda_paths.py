"""`model.cuda_paths` against the plain paths: on the GPU, or as far as a CPU can stand in for it."""

import copy
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import ranks
import torch
from devices import DEVICE, ON_GPU, RecordedGraph, stand_in
from test_packing import make_examples, packed_log_probs
from test_sampling import ENDS, PROMPTS, completions, uniforms
from tiny import SHARED, assert_close_overall, fit, gradient, make_model, plain_log_probs, save_model
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from lit_mogrpo import eval as evaluation
from lit_mogrpo.errors import InputError
from lit_mogrpo.lm import decoding
from lit_mogrpo.lm.graphs import Graphs
from lit_mogrpo.lm.policy import LanguagePolicy
from lit_mogrpo.options import ModelOptions, RolloutOptions

DENSE = ["llama", "qwen2", "qwen3", "gemma2", "gpt2", "mistral", "granite", "phi"]
ALL_PATHS = ["graphs", "compile", "flex"] if ON_GPU else ["graphs"]
pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


@pytest.fixture
def cuda(monkeypatch):
    stand_in(monkeypatch.setattr)
    torch.compiler.reset()


def twins(kind, paths):
    # The GPU's flex kernel needs heads of at least 16.
    model = make_model(kind, hidden_size=64, **({"head_dim": 16} if "head_dim" in SHARED[kind] else {}))
    return [LanguagePolicy(copy.deepcopy(model).to(DEVICE), cuda_paths=p) for p in (paths, ())]


def assert_same_samples(policies, prompts=PROMPTS, shape=(5, 24), options=None, ends=ENDS):
    numbers = uniforms(len(prompts), *shape)
    fast, plain = (policy.sample(prompts, numbers, options or RolloutOptions(), ends) for policy in policies)
    assert completions(fast) == completions(plain)
    assert_close(vars(fast), vars(plain), atol=1e-4, rtol=0, check_device=False)


@pytest.mark.parametrize("kind", DENSE)
def test_graphs_draw_the_same_tokens(cuda, kind):
    before = RecordedGraph.replays
    assert_same_samples(twins(kind, ["graphs"]))
    assert ON_GPU or RecordedGraph.replays > before


@pytest.mark.parametrize("steps", [1, 2, 3, 18, 19])
def test_graphs_stop_at_the_limit_and_keep_to_top_k_and_top_p(cuda, steps):
    options = RolloutOptions(top_k=9, top_p=0.9)
    assert_same_samples(twins("llama", ["graphs"]), shape=(2, steps), options=options, ends=())


def test_many_rows_are_dropped_for_a_new_graph_and_the_host_seldom_looks(cuda, monkeypatch):
    policies, rows, looks = twins("llama", ["graphs"]), [], []
    capture, going = Graphs.run_and_capture, decoding._Decoder.going
    monkeypatch.setattr(
        Graphs, "run_and_capture", lambda g, f: rows.append(len(f.args[0].tokens)) or capture(g, f)
    )
    assert_same_samples(policies, shape=(40, 60))
    assert rows[0] == 160 > 2 * rows[1]
    monkeypatch.setattr(decoding._Decoder, "going", lambda decoder: looks.append(1) or going(decoder))
    policies[0].sample(PROMPTS, uniforms(4, 2, 66), RolloutOptions(), ())
    assert len(looks) == 4


@pytest.mark.skipif(ON_GPU, reason="about the stand-in")
def test_the_stand_in_refuses_a_step_that_asks_the_host(cuda):
    policy, _ = twins("llama", ["graphs"])
    policy.model.model.norm.register_forward_hook(lambda _, inputs, out: out * bool(out.sum()))
    with pytest.raises(RuntimeError, match="makes the host wait"):
        policy.sample(PROMPTS, uniforms(4, 2, 8), RolloutOptions(), ())


def test_the_step_compiles_whole_and_not_again_for_each_rollout(cuda, monkeypatch):
    counter = CompileCounterWithBackend("inductor" if ON_GPU else "eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
    if not ON_GPU:
        monkeypatch.setattr(Graphs, "run_and_capture", lambda _, step: step() or step)
    policies, counts = twins("qwen2", ["graphs", "compile"]), []
    for extra in range(4):
        assert_same_samples(policies, [prompt + [7] * extra for prompt in PROMPTS])
        counts.append(counter.frame_count)
    # The second length of prompt makes that length a variable.
    assert counts == [1, 2, 2, 2]


@pytest.mark.parametrize("kind", ["llama", "gemma2", "mistral", "gpt2"] if ON_GPU else ["gemma2"])
def test_flex_attention_gives_the_same_log_probs(cuda, kind):
    policies = twins(kind, ["flex"])
    # torch has no backward pass for it on the CPU.
    with torch.set_grad_enabled(ON_GPU):
        results = [packed_log_probs(policy, make_examples(), 100 if ON_GPU else 999) for policy in policies]
    assert_close(*results, atol=1e-4, rtol=0)
    if ON_GPU:
        torch.autograd.backward(results, [torch.randn_like(results[0])] * 2)
        assert_close_overall(*map(gradient, policies), 1e-4)


@pytest.mark.parametrize("kind", SHARED)
@pytest.mark.skipif(not ON_GPU, reason="test_packing.py and test_sampling.py cover the CPU")
def test_the_default_path_gives_the_models_own_numbers(kind):
    model, examples = make_model(kind), make_examples()
    policy = LanguagePolicy(copy.deepcopy(model).to(DEVICE)).train()
    assert policy.shares_prefixes
    assert_same_samples([policy, LanguagePolicy(copy.deepcopy(model))])
    expected = torch.cat([plain_log_probs(model, e.prompt, e.completion, 0.7) for e in examples])
    actual = packed_log_probs(policy, examples, 70).cpu()
    assert_close(actual, expected, atol=1e-4, rtol=0)
    (actual + expected).backward(torch.randn(len(expected)))
    assert_close_overall(gradient(policy).cpu(), gradient(model), 1e-4)


@pytest.mark.parametrize("lora", [{}, {"rank": 4}], ids=["full", "lora"])
@pytest.mark.parametrize(("precision", "gap"), [("32-true", 1e-4), ("bf16-mixed", 0.05)])
def test_each_rollout_comes_from_the_updated_weights(cuda, wide_llama, precision, gap, lora):
    trainer = {"accelerator": DEVICE, "devices": 1, "precision": precision}
    model = {"cuda_paths": ALL_PATHS}
    _, record = fit(wide_llama, steps=3, model=model, lora=lora, optimizer={"lr": 0.02}, trainer=trainer)
    assert record.metrics[-1]["kl"] > 0.1
    assert max(step["log_prob_gap"] for step in record.metrics) < gap


@pytest.fixture(scope="module")
def wide_llama(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("wide"), head_dim=16)


def with_the_stand_in(*arguments):
    stand_in(setattr)
    ranks.command("trainer.devices=2", *arguments)


@pytest.mark.parametrize(
    ("strategy", "lora"), [("zero2", []), ("zero3", []), ("zero3", ["lora.rank=4"])], ids=str
)
def test_so_it_does_under_zero(wide_llama, tmp_path, strategy, lora):
    arguments = [
        *ranks.tiny_run(wide_llama, tmp_path),
        *(f"strategy={strategy}", "trainer.precision=bf16-mixed", "trainer.max_steps=3", "optimizer.lr=0.02"),
        *("model.micro_batch_tokens=200", f"model.cuda_paths=[{','.join(ALL_PATHS)}]", *lora),
        f"output_dir={tmp_path}/out",
    ]
    if ON_GPU:
        variables = os.environ | {"DS_ACCELERATOR": "cuda"}
        command = [sys.executable, "-m", "lit_mogrpo.train", "trainer.accelerator=cuda", *arguments]
        subprocess.run(command, check=True, env=variables, cwd=Path(__file__).parent)
    else:
        job = ranks.Job(2, with_the_stand_in, "data.batch_size=2", *arguments)
        assert job.wait() == [0, 0], job.messages
    steps = [row for row in ranks.metrics(tmp_path / "out") if "kl" in row]
    assert steps[-1]["kl"] > 0.1
    assert max(step["log_prob_gap"] for step in steps) < 0.05


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("lfm2", {}, "cannot share prefixes"),
        ("phimoe", {}, "no graph can hold"),
        (
            "llama",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
            "no graph",
        ),
    ],
)
def test_a_model_that_cannot_take_a_path_is_refused(kind, changes, message):
    with pytest.raises(InputError, match=message):
        LanguagePolicy(make_model(kind, **changes), cuda_paths=["graphs"])


def test_paths_are_checked_before_the_model_loads(llama, monkeypatch):
    with pytest.raises(InputError, match="one of graphs, compile, flex, not 'flash'"):
        ModelOptions(cuda_paths=["flash"])
    with pytest.raises(InputError, match="compile needs graphs"):
        ModelOptions(cuda_paths=["compile"])
    monkeypatch.delattr("lit_mogrpo.lm.module.load_model")
    with pytest.raises(InputError, match="needs a CUDA device, not cpu"):
        fit(llama, model={"cuda_paths": ["flex"]})


def test_a_run_that_took_them_is_evaluated_without(command, monkeypatch):
    with monkeypatch.context() as patch:
        stand_in(patch.setattr)
        command("output_dir=run", "trainer.max_steps=1", "model.cuda_paths=[graphs]")
    monkeypatch.setattr(
        sys, "argv", ["mogrpo-eval", "model.name=run/model", "device=cpu", "output_dir=scores"]
    )
    evaluation.main()
    assert Path("scores/summary.json").is_file()
