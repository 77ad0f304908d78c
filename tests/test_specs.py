"""The samplers, and putting a spec into the prompt."""

import json
from collections import Counter

import pytest
from simulated import Dial, turn
from test_command import metric_rows
from tiny import ROWS, brevity, fit, make_tokenizer
from torch.testing import assert_close

from lit_mogrpo.callbacks import (
    ColumnSpec,
    DirichletSpec,
    MOGRPOAdvantage,
    ProfileSpec,
    ScheduledSpec,
)
from lit_mogrpo.errors import InputError
from lit_mogrpo.lm import LanguageModelModule, ModelExport
from lit_mogrpo.steering import Steering, render_prompt

NAMES = ("up", "down")
PROFILES = {"high": {"up": 3}, "even": {}, "low": {"down": 3}}


def bound(sampler, names=NAMES):
    sampler.bind(names)
    return sampler


def test_a_schedule_interpolates_and_holds_its_ends():
    schedule = {"6": "low", 2: {"up": 5, "down": 0}}
    sloped, stepped = (bound(ScheduledSpec(schedule, i, profiles=PROFILES)) for i in (True, False))
    assert [sloped.sample(s, 1).weights[0].tolist() for s in (0, 2, 4, 6, 99)] == [
        *([5, 0], [5, 0], [3, 1.5], [1, 3], [1, 3])
    ]
    assert [stepped.sample(s, 1).weights[0].tolist() for s in (0, 5, 6)] == [[5, 0], [5, 0], [1, 3]]


def test_a_schedule_turns_training_round():
    module = Dial(lr=0.2)
    turn(module, MOGRPOAdvantage(), ScheduledSpec({0: {"down": 0}, 10: {"up": 0}}, False), steps=50)
    assert [module.weights[step][0].tolist() for step in (9, 10)] == [[1, 0], [0, 1]]
    assert module.mean < -1


def test_dirichlet_draws_depend_on_seed_step_and_position_alone():
    def draw(seed, step, groups):
        return bound(DirichletSpec({"up": 6, "down": 2}, seed)).sample(step, groups).weights

    assert_close(draw(1, 2, 3), draw(1, 2, 500)[:3])
    assert len({draw(*key, 1)[0, 0].item() for key in [(0, 0), (0, 1), (1, 0)]}) == 3
    assert draw(0, 0, 500).mean(0).tolist() == pytest.approx([0.75, 0.25], abs=0.02)
    assert draw(0, 0, 500)[:, 0].std() == pytest.approx((0.75 * 0.25 / 9) ** 0.5, rel=0.1)


@pytest.mark.parametrize("groups", [1, 2, 7])
def test_profiles_take_turns_in_a_shuffled_order(groups):
    sampler = bound(ProfileSpec(PROFILES))
    rows = [tuple(row) for step in range(30) for row in sampler.sample(step, groups).weights.tolist()]
    deals = Counter(tuple(rows[i : i + 3]) for i in range(0, len(rows), 3))
    assert all(set(deal) == {(3, 1), (1, 1), (1, 3)} for deal in deals)
    assert len(deals) > 2


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_column_gives_each_prompt_its_own_spec(command, tmp_path, suffix):
    cells = {"a": " Simple", "b": {"chrf": 2}, "c": None, "d": "simple"}
    rows = [{"prompt": prompt, "reference": "x", "tradeoff": cell} for prompt, cell in cells.items()]
    text = 'prompt,reference,TradeOff\na,x, Simple\nb,x,"{""chrf"": 2}"\nc,x,\nd,x,simple\n'
    (tmp_path / f"own.{suffix}").write_text(text if suffix == "csv" else json.dumps(rows))
    spec = ["spec=column", "spec.profiles={simple:{flesch:4}}", "spec.default={chrf:0}"]
    command(f"data.path=own.{suffix}", *spec, "output_dir=out", "trainer.max_steps=1")
    records = map(json.loads, (tmp_path / "out/completions.jsonl").read_text().splitlines())
    found = {r["prompt"]: tuple(r["weights"].values()) for r in records if r["split"] == "train"}
    assert found == {"a": (1, 4), "b": (2, 1), "c": (0, 1)}
    assert metric_rows("out")[1]["spec/chrf/weight"] == pytest.approx((1 / 5 + 2 / 3) / 3)


def test_a_column_is_looked_for_in_a_module_of_ones_own():
    with pytest.raises(InputError, match=r"spec\.column is 'tradeoff', but the data's columns are id"):
        turn(Dial(), MOGRPOAdvantage(), ColumnSpec())


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("HIGH", "Go up: {x} [high, low; up 0.75, down 0.25]"),
        ({"up": 10, "down": 11}, "even: {x} [medium, medium; up 0.48, down 0.52]"),
        ({"up": 0}, "low: {x} [low, high; up 0.00, down 1.00]"),
    ],
)
def test_a_template_says_the_spec_in_words_or_numbers(wanted, expected):
    steering = Steering(NAMES, "{profile}: {prompt} [{up}, {down}; {weights}]", PROFILES, {"high": "Go up"})
    assert steering.render("{x}", wanted) == expected


def test_prompts_and_wording_stay_text():
    steering = Steering(NAMES, '{profile} {"a": 1} {prompt}', PROFILES, {"low": "{prompt}{up}\\1"})
    assert steering.render("{profile}{weights}", "low") == '{prompt}{up}\\1 {"a": 1} {profile}{weights}'


def test_equal_weights_are_medium_for_any_number_of_rewards():
    assert Steering("abcde", "{prompt}{a}").render("", {}) == "medium"


def test_in_a_chat_the_last_user_message_is_rendered():
    chat = [{"role": role, "content": "x"} for role in ("system", "user", "assistant", "user", "assistant")]
    rendered = Steering(NAMES, "{prompt} {up}").render(chat, {})
    assert [message["content"] for message in rendered] == ["x", "x", "x", "x medium", "x"]
    assert chat[3]["content"] == "x"


def test_the_policy_sees_the_spec_the_rewards_do_not_and_the_export_renders_alike(llama, tmp_path):
    seen = []

    def vowels(prompts, completions):
        seen.extend(prompts)
        return list(map(len, completions))

    profiles = {"long": {"vowels": 3}, "short": {"brevity": 3}}
    sampler = ProfileSpec(profiles, template="{profile} {prompt}", wording={"long": "go on"})
    callbacks = [sampler, ModelExport(tmp_path)]
    _, recorder = fit(llama, (vowels, brevity), callbacks=callbacks, trainer={"limit_val_batches": 1})
    (batch,), (result,) = recorder.batches, recorder.results
    wanted = ["long" if row[0] == 3 else "short" for row in result.spec.weights]
    expected = [render_prompt(tmp_path, p, w) for p, w in zip(batch["prompt"], wanted, strict=True)]
    assert sorted(prompt.split(" say")[0] for prompt in expected) == ["go on", "short"]
    assert result.rollout.prompt_ids == make_tokenizer()(expected).input_ids
    assert set(seen) <= {row["prompt"] for row in ROWS}


def test_a_model_without_a_template_cannot_be_asked(llama):
    with pytest.raises(InputError, match=r"has no steering\.json"):
        render_prompt(llama, "a", "simple")


def test_held_out_prompts_get_the_same_specs_at_every_validation(command, tmp_path):
    templates = ("spec.template='{weights} {prompt}'", "data.template='{prompt} now'")
    command("spec=dirichlet", *templates, "data.val_size=3", "output_dir=out")
    assert render_prompt("out/model", "go", {}) == "chrf 0.50, flesch 0.50 go now"
    records = map(json.loads, (tmp_path / "out/completions.jsonl").read_text().splitlines())
    prompts = [record["prompt"] for record in records if record["split"] == "val"]
    assert prompts[:3] == prompts[3:]
    assert len({prompt[:9] for prompt in prompts}) == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("spec.weights={bleu:1}", "spec.weights names 'bleu', but the rewards are chrf, flesch"),
        ("spec.weights={chrf:-1}", "at least 0"),
        ("spec.weights=simple", "must map reward names"),
        ("spec.floors={bleu:base}", "spec.floors names 'bleu'"),
        ("spec.floors={chrf:high}", "a number or base"),
        ("spec.floors={chrf:nan}", "a number or base"),
        ("spec.floors=[chrf]", "must map reward names"),
        ("spec.floors={chrf:base} advantage=grpo", "GRPOAdvantage cannot honour spec.floors"),
        ("+spec.ceilings={chrf:1}", "ceilings"),
        ("spec=scheduled", "needs a value for spec.schedule"),
        ("spec=scheduled spec.schedule={late:{chrf:1}}", "must map steps"),
        ("spec=scheduled spec.schedule={0:{chrf:1},9:{chrf:0,flesch:0}}", "spec.schedule.9: .* all 0"),
        ("spec=dirichlet spec.concentration=0", "all 0"),
        ("spec=dirichlet spec.concentration={bleu:1}", "names 'bleu'"),
        ("spec=dirichlet spec.profiles={a:{chrf:2}}", "makes no use of spec.profiles"),
        ("spec=profiles spec.profiles={a:{chrf:2},b:{flesch:-2}}", "spec.profiles.b: .* at least 0"),
        ("spec=profiles spec.profiles={a:{floors:{chrf:2}}}", "spec.profiles.a names 'floors'"),
        ("spec=profiles spec.profiles={a:{chrf:1},b:{flesch:1}}", "'a' and 'b' are the same"),
        ("spec=profiles spec.profiles={a:{chrf:2}} spec.wording={a:x}", "needs {profile}"),
        ("spec.profiles={a:{chrf:2}} spec.template='{profile}{prompt}'", "choose spec=profiles"),
        ("monitor=false", "monitor is a section"),
        ("spec=column", "the data's columns are prompt, reference"),
        ("spec=column spec.column=reference", "for 'say .*, but the profiles are: none"),
        ("spec.template='{prompt}{profile}'", "needs spec.profiles"),
        ("spec.template='{prompt}{bleu}'", "knows only"),
        ("spec.template='{prompt}'", "must contain {prompt} and one of"),
        ("spec.template='{chrf}'", "must contain {prompt} and one of"),
        ("spec.levels=[less,more]", "needs a reward's name"),
        (f"spec.template='{{prompt}}{{chrf}}' spec.levels=[a,{'b' * 250}]", "is too long"),
        ("advantage=balanced advantage.memory=0", "advantage.memory"),
        ("monitor.enabled=false monitor.stop=true", "monitor.stop needs"),
    ],
    ids=lambda value: value[:50],
)
def test_a_wrong_spec_is_refused_before_the_model_loads(command, overrides, message, monkeypatch, tmp_path):
    monkeypatch.setattr(LanguageModelModule, "load_policy", lambda _: pytest.fail("loaded"))
    with pytest.raises(SystemExit, match=message):
        command(*overrides.split(), "output_dir=out")
    assert not (tmp_path / "out").exists()


def test_the_monitor_can_end_a_run_which_is_saved_and_can_go_on(command, tmp_path, capsys):
    options = ["rewards=[]", "+rewards.vowels=tiny.vowels", "+rewards.brevity=tiny.brevity", "advantage=grpo"]
    options += ["monitor.stop=true", "trainer.max_steps=9", "output_dir=out", "resume=auto", "optimizer.lr=0"]
    options += ["trainer.val_check_interval=1", "checkpoint.best=false", "rollout.max_new_tokens=20"]
    command(*options)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["steps"] == summary["findings"][0]["step"] < 9
    assert "vowels has no influence" in capsys.readouterr().out
    assert (tmp_path / "out/model").exists()
    assert not list(tmp_path.glob("out/**/best*"))
    command(*options)
    assert json.loads((tmp_path / "out/summary.json").read_text())["steps"] == 9
