"""The training step, on tiny models."""

import math

import lightning
import pytest
import torch
from tiny import (
    EOS,
    assert_close_overall,
    brevity,
    fit,
    gradient,
    make_model,
    plain_log_probs,
    save_model,
    vowels,
    weights,
)
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

from lit_mogrpo.callbacks import FixedSpec
from lit_mogrpo.errors import InputError
from lit_mogrpo.functional import mo_grpo_advantage
from lit_mogrpo.lm import LanguageModelModule, ModelExport


def samples(rollout):
    for prompt, group in zip(rollout.prompt_ids, rollout.completion_ids, strict=True):
        yield from ((prompt, completion) for completion in group)


@pytest.mark.parametrize("normalizer", ["sequence", "token", "constant"])
def test_updates_match_a_plain_implementation_over_steps_and_passes(llama, normalizer):
    loss = {"beta": 0.5, "clip_low": 0.05, "clip_high": 0.1, "passes": 2, "normalizer": normalizer}
    options = {"max_grad_norm": 0.05, "weight_decay": 0.1}
    module, recorder = fit(llama, steps=2, loss=loss, optimizer=options, model={"micro_batch_tokens": 40})
    assert recorder.metrics[0]["clip_rate"] > 0.05
    assert recorder.metrics[0]["grad_norm"] > 0.05

    model, reference = make_model(), make_model()
    groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in model.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99))
    gradients = iter(recorder.gradients)
    for result in recorder.results:
        pairs = list(samples(result.rollout))
        with torch.no_grad():
            fixed = [[plain_log_probs(m, *pair, 0.7) for m in (model, reference)] for pair in pairs]
        for _ in range(2):
            optimizer.zero_grad()
            for pair, (old, ref), a in zip(pairs, fixed, result.advantages.flatten().tolist(), strict=True):
                new = plain_log_probs(model, *pair, 0.7)
                ratio, kl = (new - old).exp(), (ref - new).exp() - (ref - new) - 1
                objective = torch.minimum(ratio * a, ratio.clamp(0.95, 1.1) * a) - 0.5 * kl
                divisor = {
                    "sequence": 16 * len(new),
                    "token": result.rollout.lengths.sum(),
                    "constant": 16 * 12,
                }
                (-objective.sum() / divisor[normalizer]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
            assert_close_overall(next(gradients), gradient(model), 1e-3)
            optimizer.step()
    assert_close_overall(
        weights(module.policy) - weights(reference), weights(model) - weights(reference), 1e-2
    )
    assert torch.equal(weights(module.reference), weights(reference))


@pytest.mark.parametrize("normalizer", ["sequence", "token", "constant"])
@pytest.mark.parametrize("kind", ["llama", "qwen3_next"])
def test_the_update_does_not_depend_on_the_micro_batch_budget(kind, normalizer, tmp_path):
    name = save_model(tmp_path, kind)
    whole, *split = (
        fit(name, model={"micro_batch_tokens": budget}, loss={"normalizer": normalizer})[1].gradients[0]
        for budget in (10_000, 1, 60)
    )
    for other in split:
        assert_close_overall(other, whole)


def test_training_raises_a_small_reward_beside_a_loud_one(llama):
    _, recorder = fit(
        llama,
        {"vowels": vowels, "noise": lambda completions: 1000 * torch.rand(len(completions))},
        steps=30,
        optimizer={"lr": 1e-2},
    )
    means = [metrics["reward/vowels/mean"] for metrics in recorder.metrics]
    assert sum(means[-5:]) / 5 > means[0] + 0.3


@pytest.mark.parametrize("rollout", [{}, {"top_k": 3}, {"top_p": 0.5}])
def test_sampler_trainer_and_reference_agree_at_the_first_step(llama, rollout):
    (metrics,) = fit(llama, rollout={"temperature": 0.7} | rollout, loss={"clip_low": 0, "clip_high": 0})[
        1
    ].metrics
    assert metrics["log_prob_gap"] < 1e-5
    assert metrics["kl"] < 1e-9
    assert metrics["clip_rate"] == 0


def test_the_log_prob_gap_shows_a_sampler_that_is_off(llama, monkeypatch, caplog):
    monkeypatch.setattr(
        "lit_mogrpo.lm.LanguageModelModule.log_probs", lambda _, policy, pack: policy(pack, 1.0)
    )
    assert fit(llama)[1].metrics[0]["log_prob_gap"] > 0.05
    assert "Sampler and trainer disagree" in caplog.text


@pytest.mark.parametrize(
    ("kind", "dropout"),
    [
        ("gpt2", {"resid_pdrop": 0.5, "attn_pdrop": 0.5, "embd_pdrop": 0.5}),
        ("bloom", {"hidden_dropout": 0.5, "attention_dropout": 0.5}),
    ],
)
def test_dropout_is_off_in_training_and_kept_in_the_export(kind, dropout, tmp_path):
    name = save_model(tmp_path / "in", kind, **dropout)
    module, recorder = fit(name, callbacks=[ModelExport(tmp_path / "out")])
    assert module.policy.model.training
    assert recorder.metrics[0]["kl"] < 1e-9
    assert recorder.metrics[0]["log_prob_gap"] < 1e-5
    assert dropout.items() <= AutoConfig.from_pretrained(tmp_path / "out").to_dict().items()
    assert torch.equal(
        weights(AutoModelForCausalLM.from_pretrained(tmp_path / "out")), weights(module.policy)
    )


def test_the_sampled_ids_are_trained_through_the_first_eos_though_it_is_the_pad_token(llama, monkeypatch):
    trained = {}

    def log_probs(module, policy, pack):
        trained.update(zip(pack.steps.tolist(), pack.targets.tolist(), strict=True))
        return policy(pack, 0.7)

    monkeypatch.setattr("lit_mogrpo.lm.LanguageModelModule.log_probs", log_probs)
    module, recorder = fit(llama, rollout={"group_size": 32})
    rollout = recorder.results[0].rollout
    assert [trained[step] for step in sorted(trained)] == rollout.actions[rollout.mask].tolist()
    assert list(trained.values()).count(EOS) == (~rollout.truncated).sum() > 0
    # The text has lost special tokens, so tokenising it again would train on something else.
    again = module.tokenizer(rollout.completions[0], add_special_tokens=False).input_ids
    assert again != [[i for i in ids if i != EOS] for ids in rollout.completion_ids[0]]


def test_masked_truncations_are_out_of_the_advantages_and_the_loss(llama):
    _, recorder = fit(llama, loss={"mask_truncated": True}, rollout={"max_new_tokens": 30, "group_size": 16})
    (result,) = recorder.results
    finished = ~result.rollout.truncated
    assert 4 < finished.sum() < 28
    for rewards, advantages, kept in zip(result.scores.rewards, result.advantages, finished, strict=True):
        assert_close(advantages[kept], mo_grpo_advantage(rewards[kept][None])[0])
    model = make_model()
    for pair, advantage, kept in zip(
        samples(result.rollout), result.advantages.flatten(), finished.flatten(), strict=True
    ):
        (-advantage * kept * plain_log_probs(model, *pair, 0.7).mean() / finished.sum()).backward()
    assert_close_overall(recorder.gradients[0], gradient(model))


def test_a_fully_masked_batch_is_a_finite_step_that_changes_nothing(llama):
    module, recorder = fit(
        llama, steps=2, loss={"mask_truncated": True}, rollout={"max_new_tokens": 1, "top_k": 1}
    )
    assert recorder.metrics[-1]["truncation_rate"] == 1
    assert all(map(math.isfinite, recorder.metrics[-1].values()))
    assert torch.equal(weights(module.policy), weights(make_model()))


def test_a_group_whose_summed_reward_is_tied_is_still_trained_on(llama):
    def rest(completions):
        return [-a - b for a, b in zip(vowels(completions), brevity(completions), strict=True)]

    _, recorder = fit(llama, [vowels, brevity, rest])
    assert recorder.results[0].scores.rewards.sum(-1).abs().max() < 1e-9
    assert recorder.metrics[0]["grad_norm"] > 0.01


def test_a_spec_weighs_rewards_by_name(llama):
    (result,) = fit(llama, callbacks=[FixedSpec({"brevity": 3})])[1].results
    assert_close(result.advantages, mo_grpo_advantage(result.scores.rewards, [1, 3]))


def test_a_seed_repeats_a_run_and_another_changes_it(llama):
    (first, a), (second, _), (_, c) = (fit(llama, steps=2, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(weights(first.policy), weights(second.policy))
    assert not torch.equal(a.results[0].rollout.actions, c.results[0].rollout.actions)


def test_no_two_steps_or_groups_share_their_randomness(llama, monkeypatch):
    monkeypatch.setattr(
        "lit_mogrpo.lm.prompts.PromptEncoder.__call__", lambda _, prompts: [[5]] * len(prompts)
    )
    results = fit(llama, steps=2, optimizer={"lr": 0})[1].results
    assert len({str(group) for result in results for group in result.rollout.completion_ids}) == 4


def test_gradient_checkpointing_recomputes_and_gives_the_same_gradient(llama):
    class Count(lightning.Callback):
        calls = 0

        def on_train_start(self, trainer, module):
            module.policy.model.model.layers[0].mlp.register_forward_pre_hook(self.count)

        def count(self, *_):
            self.calls += torch.is_grad_enabled()

    counts = Count(), Count()
    plain, checkpointed = (
        fit(llama, model={"gradient_checkpointing": on}, callbacks=[count])[1].gradients[0]
        for on, count in zip((False, True), counts, strict=True)
    )
    assert [count.calls for count in counts] == [1, 2]
    assert_close_overall(checkpointed, plain)


def test_beta_zero_loads_no_reference(llama):
    module, recorder = fit(llama, loss={"beta": 0})
    assert module.reference is None
    assert "kl" not in recorder.metrics[0]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_small_updates_survive_from_a_bfloat16_checkpoint(precision, tmp_path):
    name = save_model(tmp_path)
    start = make_model().bfloat16()
    start.save_pretrained(name)
    module, recorder = fit(name, optimizer={"lr": 2e-6}, trainer={"precision": precision})
    moved = (weights(module.policy) - weights(start).float()).abs()
    assert moved.median() == pytest.approx(2e-6, rel=0.05)
    assert (moved > 0).float().mean() > 0.99
    assert recorder.metrics[0]["log_prob_gap"] < 0.1
    rotary = module.policy.model.model.rotary_emb.inv_freq
    assert torch.equal(rotary, make_model().model.rotary_emb.inv_freq)


@pytest.mark.parametrize("precision", ["bf16-true", "16-true"])
def test_precision_that_would_round_updates_away_is_refused(llama, precision):
    with pytest.raises(InputError, match="rounded away"):
        fit(llama, trainer={"precision": precision})


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1 / 3, 2 / 3, 1, 1, 1]),
        ("linear", [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]),
        ("cosine", [1 / 3, 2 / 3, 1, 3 / 4, 1 / 4]),
    ],
)
def test_max_steps_schedule_and_logs_count_rollouts(llama, schedule, factors):
    options = {"schedule": schedule, "warmup_steps": 2, "lr": 1e-3}
    _, recorder = fit(llama, steps=5, loss={"passes": 2}, optimizer=options, model={"micro_batch_tokens": 50})
    assert len(recorder.gradients) == 10
    assert [metrics["step"] for metrics in recorder.metrics] == [1, 2, 3, 4, 5]
    assert [1000 * metrics["lr"] for metrics in recorder.metrics] == pytest.approx(factors)


def test_rounding_in_a_float32_reward_is_no_signal_but_large_whole_numbers_are(llama):
    def rounded(completions):
        return [torch.full((len(text) + 1,), 0.1).mean().item() for text in completions]

    def whole(completions):
        return [10**7 + len(text) % 2 for text in completions]

    _, recorder = fit(llama, [rounded, whole], rollout={"max_new_tokens": 40, "group_size": 16})
    assert len(set(rounded(recorder.results[0].rollout.completions[0]))) > 1
    assert recorder.metrics[0]["reward/rounded/tie_rate"] == 1
    assert recorder.metrics[0]["reward/whole/tie_rate"] == 0


@pytest.mark.parametrize("kind", ["gemma2", "deepseek_v3", "lfm2"])
def test_mixed_precision_trains_other_architectures(kind, tmp_path):
    _, recorder = fit(save_model(tmp_path, kind), trainer={"precision": "bf16-mixed"}, loss={"passes": 2})
    assert 0 < recorder.metrics[0]["log_prob_gap"] < 0.1
    assert not torch.allclose(*recorder.gradients)


def test_longrope_is_kept_within_the_length_where_texts_are_independent(tmp_path):
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "factor": 16.0,
        "original_max_position_embeddings": 16,
    }
    name = save_model(tmp_path, rope_parameters=rope | {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4})
    with pytest.raises(InputError, match="the 16 positions"):
        fit(name)
    assert fit(name, rollout={"max_new_tokens": 4})[1].metrics[0]["log_prob_gap"] < 1e-5


def test_divergence_is_reported(llama):
    with pytest.raises(InputError, match=r"not finite: lower optimizer\.lr"):
        fit(llama, steps=9, optimizer={"lr": 1e30})


@pytest.mark.parametrize("tied", [[0], [0, 1]], ids=["one_group", "every_group"])
def test_without_a_kl_term_tied_groups_cost_no_pass_and_the_update_is_the_same(llama, tied, monkeypatch):
    def tying(completions, trainer_state):
        late = trainer_state.global_step > 0
        return [0.0 if late and i // 8 in tied else score for i, score in enumerate(vowels(completions))]

    def run():
        sizes.clear()
        module, recorder = fit(llama, [tying], steps=2, loss={"beta": 0.0})
        assert recorder.metrics[1]["log_prob_gap"] < 1e-5
        return weights(module.policy) - weights(make_model()), sizes[1]

    sizes, split = [], LanguageModelModule.micro_batches
    monkeypatch.setattr(
        LanguageModelModule,
        "micro_batches",
        lambda m, r, mask: sizes.append(int(mask.any(-1).sum())) or split(m, r, mask),
    )
    update, samples = run()
    monkeypatch.setattr(LanguageModelModule, "_with_gradient", lambda _, mask, advantages: mask)
    plain_update, plain_samples = run()
    assert (samples, plain_samples) == (8 if tied == [0] else 1, 16)
    assert_close_overall(update, plain_update, 1e-4)
