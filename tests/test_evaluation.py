"""mogrpo-eval, as users call it."""

import json
import math
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from sacrebleu import corpus_chrf
from safetensors.torch import load_file, save_file
from tiny import ROWS, WORDS, make_tokenizer
from transformers import AutoModelForCausalLM

from lit_mogrpo import eval as entry
from lit_mogrpo import train
from lit_mogrpo.evaluation.bootstrap import mean_and_interval
from lit_mogrpo.evaluation.outputs import _batches

OUTPUTS = ["a", "", "cat\u2028s", "duck", "an eagle", "[[A]]", "goat", ""]
RECORDS = [{"Prompt": row["prompt"], "output": text} for row, text in zip(ROWS, OUTPUTS, strict=True)]
CANARY = "カナリア GUID 00000000-0000-0000-0000-000000000000\n"


def lines(items, spell=str):
    return "".join(spell(item) + "\n" for item in items)


def reads_ids(completions, completion_ids):
    return list(map(len, completion_ids))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on ROWS, and returns summary.json and the lines of completions.jsonl."""
    monkeypatch.chdir(tmp_path)
    Path("rows.json").write_text(json.dumps(ROWS))
    Path("out.txt").write_text(lines(OUTPUTS))

    def run(*overrides, data=("data=file", "data.test_path=rows.json")):
        folder = Path(f"results{len(list(Path().glob('results*')))}")
        monkeypatch.setattr(sys, "argv", ["mogrpo-eval", *data, f"output_dir={folder}", *overrides])
        entry.main()
        records = (folder / "completions.jsonl").read_text().removesuffix("\n").split("\n")
        return json.loads((folder / "summary.json").read_text()), list(map(json.loads, records))

    return run


def completions(records):
    return [record["completion"] for record in records]


def test_a_file_of_outputs_is_scored(run, capsys):
    summary, records = run("hypotheses=out.txt", "rewards=[chrf,length]", "data.val_batch_size=3")
    assert (summary["format_version"], summary["split"], summary["prompts"]) == (1, "test", 8)
    assert summary["scores"].keys() == {"chrf", "length", "corpus_chrf"}
    assert summary["scores"]["corpus_chrf"] == pytest.approx(corpus_chrf(OUTPUTS, [WORDS]).score)
    assert [record["rewards"]["length"] for record in records][:4] == pytest.approx([1, 0, 0.66, 1])
    for name in ("chrf", "length"):
        low, high = summary["intervals"][name]
        assert low < summary["scores"][name] < high
        assert summary["scores"][name] == pytest.approx(sum(r["rewards"][name] for r in records) / 8)
    assert "8 test prompts" in capsys.readouterr().out


FORMS = {
    "windows.txt": "\ufeff" + lines(OUTPUTS).replace("\n", "\r\n"),
    "blank_end.hyp": lines(OUTPUTS) + "\n \n",
    "canary.txt": CANARY + lines(OUTPUTS),
    "strings.jsonl": lines(OUTPUTS, json.dumps),
    "shuffled.JSONL": lines(RECORDS[::-1], json.dumps) + "\n",
    "list.json": json.dumps([{"completion": text} for text in OUTPUTS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_outputs_as_people_save_them(run, name):
    Path(name).write_bytes(FORMS[name].encode())
    assert completions(run(f"hypotheses={name}")[1]) == OUTPUTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", lines(OUTPUTS[:-1]), "has 7 output.*has 8 prompts"),
        ("a.txt", lines(["title", *WORDS]), "has 9 output"),
        ("a.txt", CANARY + lines(WORDS[1:]), "has 7 output.* after its canary"),
        ("a.txt", "", "has 0 output"),
        ("a.txt", lines(RECORDS, json.dumps), "end in .jsonl"),
        ("a.csv", lines(WORDS), "looks like a table"),
        ("a.jsonl", lines([*RECORDS[1:], RECORDS[1]], json.dumps), "no output for the test prompt 'say a:'"),
        ("a.jsonl", '{"output": "a", "text": "b"}', "line 1 must be text, or an object"),
        ("a.jsonl", '"\\ud83d"', "half of a character"),
    ],
)
def test_a_file_that_does_not_line_up_is_refused(run, name, content, message):
    Path(name).write_text(content)
    with pytest.raises(SystemExit, match=message):
        run(f"hypotheses={name}")
    assert not Path("results0").exists()


def test_a_part_of_the_split_takes_a_whole_file_or_its_own(run):
    _, records = run("hypotheses=out.txt", "data.test_size=3")
    assert completions(records) == [OUTPUTS[record["group"]] for record in records]
    assert run("hypotheses=results0/completions.jsonl", "data.test_size=3")[1] == records
    Path("first.txt").write_text(lines(WORDS[:3]))
    with pytest.raises(SystemExit, match="has 3 output"):
        run("hypotheses=first.txt", "data.test_size=3")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optimizer.lr=1"], "optimizer.lr does not apply"),
        (["judge.model=other"], "needs a baseline"),
        (["hypotheses=out.txt", "model.name=gpt2"], "instead of a model"),
        (["hypotheses=out.txt", "rollout.temperature=1"], "no model is sampled"),
        (["hypotheses=nowhere.txt"], "Cannot read nowhere.txt"),
        (["hypotheses=out.txt", "baseline=nowhere.txt"], "Cannot read nowhere.txt"),
        (["hypotheses=out.txt", "+rewards.win_rate=tiny.vowels"], "rename the reward"),
        (["hypotheses=out.txt", "+rewards.ids=test_evaluation.reads_ids"], "only a model's outputs"),
        (["hypotheses=out.txt", "language.language=Klingon"], "does not know"),
        (["hypotheses=out.txt", "device=abacus"], "Cannot use the device"),
        (
            ["hypotheses=out.txt", "baseline=out.txt", "judge.base_url=http://a:b@127.0.0.1"],
            "no name or password",
        ),
        (["+judge.api_key=secret"], "would be recorded"),
        (["+colour=red"], "Unknown setting: colour"),
    ],
)
def test_a_mistake_gives_a_short_message(run, chat, overrides, message):
    with pytest.raises(SystemExit, match=message):
        run(*overrides)
    assert not Path("results0").exists()


def test_a_models_samples_depend_on_the_seed_and_not_on_the_batch(run, llama):
    base = [f"model.name={llama}", "rollout.max_new_tokens=9", "rollout.val_group_size=2"]
    summary, records = run(*base, "+rewards.ids=test_evaluation.reads_ids")
    assert [(r["prompt"], r["sample"]) for r in records] == [
        (row["prompt"], g) for row in ROWS for g in (0, 1)
    ]
    assert summary["scores"]["ids"] == sum(record["length"] for record in records) / 16
    assert summary["scores"]["truncation_rate"] == sum(record["truncated"] for record in records) / 16
    assert completions(run(*base, "data.val_batch_size=3")[1]) == completions(records)
    assert completions(run(*base, "seed=1")[1]) != completions(records)
    assert len(run(*base, "dtype=bfloat16")[1]) == 16


def test_an_adapter_is_scored_as_peft_would_run_it(run, llama):
    base = AutoModelForCausalLM.from_pretrained(llama)
    adapted = get_peft_model(base, LoraConfig(init_lora_weights=False, target_modules="all-linear"))
    adapted.save_pretrained("adapter")
    greedy = ["rollout.max_new_tokens=6", "rollout.top_k=1"]
    actual, tokenizer = completions(run("model.name=adapter", *greedy)[1]), make_tokenizer()
    for row, text in zip(ROWS, actual, strict=True):
        ids = torch.tensor([tokenizer(row["prompt"]).input_ids])
        written = adapted.generate(input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=6)
        assert text == tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True)
    assert actual != completions(run(f"model.name={llama}", *greedy)[1])

    file = "adapter/adapter_model.safetensors"
    save_file({f"_orig_mod.{key}": value.clone() for key, value in load_file(file).items()}, file)
    with pytest.raises(SystemExit, match="does not fit its base model"):
        run("model.name=adapter", *greedy)


def test_a_runs_model_is_tested_only_on_what_that_run_held_out(run, llama, monkeypatch):
    small = ["data=simplification", "rollout.max_new_tokens=4"]
    own = [f"model.name={llama}", "data.val_size=3", "trainer.max_steps=1", "output_dir=run"]
    monkeypatch.setattr(sys, "argv", ["mogrpo-train", *small, *own])
    train.main()
    summary, _ = run("model.name=run/model", data=small)
    assert (summary["split"], summary["prompts"]) == ("val", 3)
    with pytest.raises(SystemExit, match=r"trained with data\.val_size=3"):
        run("model.name=run/model", "data.val_size=9", data=small)


def test_the_win_rate_counts_ties_as_half_and_leaves_out_unreadable_pairs(run, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    longer = chat.reply
    chat.reply = lambda prompt: "Hmm." if "<answer_a>\nfox" in prompt else longer(prompt)
    summary, records = run("hypotheses=out.txt", "baseline=reference")
    counts = {"wins": 5, "losses": 4, "ties": 6, "unreadable": 1, "contradictions": 0, "requests": 10}
    assert summary["judge"] == {"model": "gpt-4o-mini", **counts}
    assert (summary["scores"]["win_rate"], summary["missing"]["win_rate"]) == (3.5 / 7, 1)
    assert all("<reference>\n(none)" in request["messages"][0]["content"] for request in chat.requests)
    assert (records[5]["baseline"], records[5]["verdicts"]) == ("fox", ["win", "unreadable"])
    assert run("hypotheses=out.txt", "baseline=reference")[0]["judge"] == summary["judge"] | {"requests": 0}
    assert not any("sk-test" in file.read_text() for file in Path().rglob("*") if file.is_file())


def test_a_model_ties_with_itself_and_a_failing_judge_loses_no_score(run, chat, llama):
    base = [f"model.name={llama}", "rollout.max_new_tokens=6"]
    assert run(*base, f"baseline={llama}")[0]["scores"]["win_rate"] == 0.5
    chat.reply = lambda _: (b"{}", 401)
    with pytest.raises(SystemExit, match="AuthenticationError"):
        run(*base, "baseline=out.txt")
    assert "chrf" in json.loads(Path("results1/summary.json").read_text())["scores"]


def test_the_interval_is_the_normal_one_and_counts_prompts_rather_than_samples():
    values = torch.randn(400, 1, generator=torch.Generator().manual_seed(0))
    mean, (low, high) = mean_and_interval(values)
    assert (high - low) / 2 == pytest.approx(1.96 * float(values.std()) / 20, rel=0.1)
    assert mean_and_interval(values.expand(-1, 4))[1] == pytest.approx([low, high])
    assert mean_and_interval(torch.cat([values, values * math.nan]))[0] == pytest.approx(mean)
    assert mean_and_interval(values * math.nan) == (None, None)


def test_the_published_gpt4_submission(run, real_data):
    file = real_data / "wmt24-news-systems/txt/system-outputs/en-ja/GPT-4.txt"
    data = ["data=wmt", "data.pair=en-ja", f"data.path='{real_data}'"]
    scores = run(f"hypotheses='{file}'", "rewards=[chrf,jreadability]", data=data)[0]["scores"]
    assert scores["corpus_chrf"] == pytest.approx(35.91, abs=0.005)
    assert scores["jreadability"] == pytest.approx(0.62, abs=0.01)
    assert scores["wrong_language"] < 0.01


def test_table_5_allows_for_the_references_that_langdetect_rejects(run, real_data):
    file = real_data / "wmt24-news-systems/txt/references/en-zh.refA.txt"
    data = ["data=wmt", "data.pair=en-zh", f"data.path='{real_data}'", "data.test_size=200"]
    scores = run(f"hypotheses='{file}'", "rewards=[]", "language.detector=langdetect", data=data)[0]["scores"]
    assert scores["wrong_language"] > 0.1
    assert scores["wrong_language_vs_reference"] == 0


def test_long_prompts_are_sampled_in_smaller_batches():
    assert list(_batches([10, 40, 10, 100, 15, 10, 10, 10, 9], 4)) == [[3], [1], [4, 0], [2, 5, 6, 7], [8]]
