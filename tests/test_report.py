"""report.html, read back as a browser would."""

import csv
import json
import re
import shutil
import sys
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.loggers import CSVLogger
from ranks import completions, metrics
from tiny import fit

from lit_mogrpo import eval as evaluation
from lit_mogrpo import train
from lit_mogrpo.callbacks import CompletionLog, RunSummary
from lit_mogrpo.cli import report
from lit_mogrpo.report import write_report
from lit_mogrpo.report.charts import BOTTOM, LEFT, MOST_POINTS, RIGHT, TOP, Chart, curve
from lit_mogrpo.run_folder import claim

HOSTILE = '</p><script>alert("日本語")</script><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}'
STORED = Path(__file__).parent


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tree = TreeBuilder()
        self.feed(Path(path).read_text("utf-8").strip())
        self.root = self.tree.close()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)

    def texts(self, path, under=None):
        return [
            " ".join(" ".join(each.itertext()).split())
            for each in (self.root if under is None else under).findall(path)
        ]

    def rows(self, section):
        return [self.texts("*", row) for row in self.root.findall(f".//*[@id='{section}']//tr")]


def call(entry, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["command", *map(str, arguments)])
        entry.main()


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.fixture(scope="module")
def finished(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    shared = [
        f"model.name={llama}",
        "rewards=[tiny.vowels,tiny.brevity]",
        "data.val_size=8",
        "optimizer.lr=0.01",
    ]
    shared += ["rollout.max_new_tokens=12", "trainer.max_steps=8", "checkpoint.every_n_steps=null"]
    call(train, *shared, f"output_dir={folder}/ours", "spec.floors={vowels:0.1}")
    call(train, *shared, f"output_dir={folder}/plain", "advantage=grpo", "loss.beta=0")
    return folder


@pytest.fixture
def runs(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(finished, "runs"))


def test_a_run_ends_with_its_own_figures_and_outputs(runs):
    page, scores = Page(runs / "ours/report.html"), summary(runs / "ours")
    assert page.texts(".//*[@class='status']") == ["finished"]
    _, before, after = page.rows("results")
    for column, name in enumerate(("vowels", "brevity")):
        assert float(before[2 + column].replace(",", "")) == pytest.approx(scores["before"][name], rel=1e-3)
        level, change = map(float, after[1 + column].replace(",", "").split())
        assert level == pytest.approx(scores["after"][name], rel=1e-3)
        assert change == pytest.approx(scores["after"][name] - scores["before"][name], rel=0.05)
        logged = [
            row[key] for row in metrics(runs / "ours") if (key := f"reward/{name}/advantage_corr") in row
        ]
        assert page.rows("influence")[1 + column][:2] == [name, f"{sum(logged) / len(logged):.2f}"]
    captions = " ".join(page.texts(".//figcaption"))
    assert all(
        word in captions for word in ("Mean", "Spread", "Influence", "KL", "Length", "floor of vowels")
    )

    held_out = [r for r in completions(runs / "ours") if r["split"] == "val" and r["sample"] == 0]
    examples = page.root.findall(".//*[@id='outputs']//article")
    for old, new, example in zip(held_out[:8], held_out[8:], examples, strict=True):
        assert [p.text or "" for p in example.iter("p")] == [
            old["prompt"],
            old["completion"],
            new["completion"],
        ]


def test_a_curve_is_drawn_where_its_axis_says(runs):
    svg = Page(runs / "ours/report.html").root.find(".//*[@id='rewards']//svg")
    ticks = [(float(text.get("y")) - 4, float(text.text)) for text in svg.findall("text[@text-anchor='end']")]
    (y0, v0), (y1, v1) = ticks[0], ticks[-1]
    points = svg.find("g[@class='faint c0 d0']/polyline").get("points").split()
    drawn = [v0 + (float(point.split(",")[1]) - y0) / (y1 - y0) * (v1 - v0) for point in points]
    logged = [row["reward/vowels/mean"] for row in metrics(runs / "ours") if "loss" in row]
    assert drawn == pytest.approx(logged, abs=(v1 - v0) / 500)


def test_runs_are_compared_as_in_table_4_with_their_findings_and_front(runs, llama, capsys):
    call(report, "runs/ours", "runs/plain")
    assert capsys.readouterr().out == "report.html\n"
    page = Page("report.html")
    header, base, ours, plain = page.rows("results")
    assert header == ["Base model", "Method", "vowels ↑", "brevity ↑"]
    assert base[:2] == [Path(llama).name, "Base model"]
    assert (ours[0], plain[0]) == (
        "MO-GRPO ours: loss.beta=0.04, spec.floors.vowels=0.1",
        "GRPO plain: loss.beta=0",
    )
    scores = [summary(runs / name)[moment] for name in ("ours", "plain") for moment in ("before", "after")]
    best = [float(text.split()[0].replace(",", "")) for text in page.texts(".//td[@class='n best']")]
    assert sorted(best) == pytest.approx(sorted(max(s[name] for s in scores) for name in scores[0]), rel=1e-3)
    (finding, *_) = summary(runs / "plain")["findings"]
    assert finding["message"] in " ".join(page.texts(".//*[@id='findings']//li"))
    assert len(page.root.findall(".//*[@id='fronts']//circle")) == 3
    assert page.texts(".//article//h4")[:3] == ["before", "ours, after step 8", "plain, after step 8"]
    assert page.rows("results") == Page(write_report("runs")).rows("results")


@pytest.mark.parametrize(
    ("file", "old", "new", "tables", "base_rows"),
    [
        ("config.yaml", "val_batch_size: 16", "val_batch_size: 8", 1, 1),
        ("completions.jsonl", "Rewrite", "Say", 2, 2),
        ("config.yaml", "max_new_tokens: 12", "max_new_tokens: 30", 1, 2),
        ("config.yaml", "/llama", "/other/llama", 1, 2),
    ],
)
def test_only_what_was_measured_alike_is_pooled(runs, file, old, new, tables, base_rows):
    text = (runs / "plain" / file).read_text()
    assert old in text
    (runs / "plain" / file).write_text(text.replace(old, new))
    page = Page(write_report(runs))
    assert len(page.root.findall(".//*[@id='results']//table")) == tables
    assert sum(text.startswith("Base model") for text in page.texts(".//*[@id='results']//td")) == base_rows


def test_evaluations_of_a_run_and_of_its_base_model_share_a_table(command, llama, caplog):
    Path("val.csv").write_text("prompt,reference\nx,x\n")
    command("output_dir=run", "data.val_path=val.csv", "trainer.max_steps=1")
    small = ["rollout.max_new_tokens=4", "data.test_path=rows.json", "data=file"]
    call(evaluation, *small, "model.name=run/model", "output_dir=scores/trained")
    call(evaluation, *small, f"model.name={llama}", "output_dir=scores/base")
    call(
        evaluation,
        small[0],
        "data.path=bare.csv",
        "rewards=[flesch]",
        "model.name=run/model",
        "output_dir=other",
    )
    assert completions("other")[0]["prompt"] == "x"
    assert "To score others, set data.test_path" in caplog.text
    assert Page("other/report.html").texts(".//h3") == ["val.csv: held out, as evaluated, 1 prompt"]
    shutil.rmtree("run")
    _, base, trained = Page(write_report("scores")).rows("results")
    assert (base[1], trained[0]) == ("Base model base", "MO-GRPO trained")
    assert "Base model" not in Page("scores/base/report.html").texts(".//li")[0]


def test_text_stays_text_and_nothing_is_fetched(runs):
    folder = (runs / "plain").rename(runs / "<b>&")
    for name in ("metrics.csv", "summary.json", "completions.jsonl"):
        (folder / name).write_text((folder / name).read_text().replace("vowels", "<i>v"))
    chat = [{"role": "user", "content": HOSTILE}]
    records = [record | {"prompt": chat, "completion": HOSTILE + "\ud800"} for record in completions(folder)]
    (folder / "completions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    page = Page(write_report([folder, runs / "ours"]))
    assert {f"user: {HOSTILE}", HOSTILE + "\\ud800"} <= set(page.texts(".//article//p"))
    assert any(heading.startswith("<i>v.") for heading in page.texts(".//h3"))
    assert not {element.tag for element in page.root.iter()} & {"script", "img", "i", "link"}
    assert not {name for element in page.root.iter() for name in element.attrib} & {"src", "href", "onerror"}
    assert not re.search(r"url\(|@import", page.root.find(".//style").text)


@pytest.mark.parametrize("kept", [0, 0.02, 0.3, 0.6, 0.97])
def test_a_run_that_crashed_mid_write_or_is_going_has_a_report(runs, kept):
    folder = runs / "ours"
    shutil.rmtree(folder / "model")
    (folder / "summary.json").unlink()
    (folder / ".lock").touch()
    for file in (folder / "metrics.csv", folder / "completions.jsonl"):
        file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    whole = (folder / "metrics.csv").read_text().split("\n")[:-1]
    steps = max((int(row["step"]) for row in csv.DictReader(whole)), default=0)
    assert (
        f"stopped or crashed MO-GRPO on llama0, {steps} of 8 steps"
        in Page(write_report(folder)).texts(".//li")[0]
    )
    with claim(folder, "", continues=True):
        page = Page(write_report(folder))
    assert " running " in page.texts(".//li")[0]
    assert bool(page.root.findall(".//polyline")) == (steps > 1)


def fails_in_step_3(completions, trainer_state):
    return [1 / (2 - trainer_state.global_step)] * len(completions)


def test_a_run_whose_reward_fails_still_writes_one(command):
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        command("output_dir=out", "+rewards.mine=test_report.fails_in_step_3")
    page = Page("out/report.html")
    assert "stopped or crashed" in page.texts(".//li")[0]
    assert "mine has given the samples of every group the same score" in " ".join(page.texts(".//li"))
    assert set(page.texts(".//*[@id='latest']//h4")) == {"out, step 2"}


def test_a_steered_run_and_its_sweep_show_their_fronts(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ["experiment=steered", "rollout.max_new_tokens=6", "data.val_size=15", "data.val_batch_size=15"]
    call(train, *small, f"model.name={llama}", "trainer.max_steps=1", "output_dir=run")
    assert {row[0] for row in Page("run/report.html").rows("fronts")[1:]} == {"faithful", "plain", "simple"}
    call(evaluation, *small, "model.name=run/model", "output_dir=sweep")
    page, points = Page("sweep/report.html"), summary("sweep")["front"]["points"]
    assert page.rows("results")[1][:2] == [Path(llama).name, "MO-GRPO"]
    for (name, chrf, _, note), point in zip(page.rows("fronts")[1:], points, strict=True):
        assert (name, bool(note)) == (point["name"], point["dominated"])
        assert float(chrf) == pytest.approx(point["scores"]["chrf"], rel=1e-3)


def test_a_run_from_python_has_one_without_a_config(llama, tmp_path):
    options = {"logger": CSVLogger(tmp_path, name="", version=""), "log_every_n_steps": 1}
    callbacks = [CompletionLog(tmp_path / "completions.jsonl"), RunSummary(tmp_path / "summary.json")]
    fit(llama, steps=2, trainer=options, callbacks=callbacks)
    page = Page(write_report(tmp_path))
    assert sorted(row[0] for row in page.rows("influence")[1:]) == ["brevity", "vowels"]
    assert page.root.findall(".//article")


@pytest.mark.parametrize("name", ["stored_run", "stored_control_run"])
def test_a_folder_of_format_version_1_has_a_report(name, tmp_path):
    assert len(Page(write_report(STORED / name, tmp_path / "a.html")).rows("results")) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a folder"),
        (["runs/ours/model"], "is not a run folder"),
        (["runs", "-o", "runs/ours/metrics.csv"], "exists, and is not a report"),
        (["runs", "-o", "runs/ours/metrics.csv/a.html"], "Cannot write"),
    ],
)
def test_a_mistake_gets_a_short_message(runs, arguments, message):
    with pytest.raises(SystemExit, match=message):
        call(report, *arguments)


def test_a_later_format_is_refused(runs):
    (runs / "ours/summary.json").write_text('{"format_version": 2}')
    with pytest.raises(SystemExit, match="format version 2"):
        call(report, "runs")


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=20), st.sampled_from([1, 1000]))
def test_any_curve_stays_inside_its_frame(values, repeats):
    chart = Chart("", curve(dict(enumerate(values * repeats, 1)), 0, ""))
    assert 2 <= len(chart.y.ticks) <= 8
    assert all(a < b for a, b in pairwise(chart.y.ticks))
    for mark in chart.marks:
        assert len(mark.points) <= MOST_POINTS
        assert all(LEFT <= chart.x(x) <= RIGHT and TOP <= chart.y(y) <= BOTTOM for x, y in mark.points)
