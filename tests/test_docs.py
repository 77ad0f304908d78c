"""The samples in the docs run, page by page, with tiny models and files in place of the real ones."""

import dataclasses
import json
import re
import shlex
import sys
import tomllib
from fnmatch import fnmatch
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from test_command import config
from test_experiments import data_path, tiny_rewards  # noqa: F401
from tiny import CHAT, save_model
from trl import GRPOConfig

from lit_mogrpo import eval as evaluation
from lit_mogrpo import train
from lit_mogrpo.cli import report
from lit_mogrpo.cli.help import help_text

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
ENTRIES = {
    "mogrpo-train": train,
    "lit_mogrpo.train": train,
    "mogrpo-eval": evaluation,
    "mogrpo-report": report,
}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHECKS = {
    "trainer": lambda trainer: getattr(trainer.state, "global_step", None) or trainer.global_step,
    "advantages": lambda advantages: advantages.shape == (1, 3),
    "result": lambda result: result.scores["chrf"] > 0,
    "episodes": lambda episodes: episodes.returns.shape == (1, 4, 2),
    "reply": lambda reply: reply[0]["generated_text"][-1]["role"] == "assistant",
}
FILES = {
    "prompts.csv": "prompt,reference,topic\n" + "".join(f"say {c},{c},{c}\n" for c in "abcde"),
    "test.csv": "prompt,reference\nsay a,a\nsay b,b\n",
    "questions.jsonl": "".join(json.dumps({"prompt": f"say {c}", "answer": c}) + "\n" for c in "abcde"),
    "GPT-4.txt": "一行\n" * 4,
    "my_rewards.py": "def brevity(completions):\n    return [-len(text) for text in completions]\n",
    "my_conf/experiment/mine.yaml": "# @package _global_\nseed: 3\n",
    "openai/gsm8k/README.md": "---\nconfigs:\n- {config_name: main, data_dir: main}\n---\n",
    **{
        f"openai/gsm8k/main/{split}.csv": f"question,answer\n{split} a,1\n{split} b,2\n"
        for split in ("train", "test")
    },
}
RUNS = {"runs/mine": [], "runs/grpo": ["advantage=grpo"], "runs/steered": ["experiment=steered"]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), chat_template=CHAT, max_position_embeddings=1024)


@pytest.fixture
def shell(model, checkpoints, data_path, chat, tmp_path, monkeypatch):  # noqa: F811
    """Runs a command of ours in a folder with `FILES`. Its config is composed, and then made small."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name, content in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")
    Path("質問.csv").write_text("質問,回答\n空,青\n海,青\n", "cp932")

    def small(action):
        def act(cfg):
            changes = [
                "trainer.max_steps=1",
                "trainer.devices=1",
                "trainer.num_nodes=1",
                "strategy.name=auto",
            ]
            changes += ["data.val_size=1", "data.batch_size=2"] + ["data.test_size=2"] * bool(
                cfg.data.test_size or "env" in cfg
            )
            if "env" not in cfg:
                changes += ["rollout.max_new_tokens=4"] + [f"data.path={data_path}"] * (
                    "cache_dir" in cfg.data
                )
                names = (key for key in ("model.name", "baseline") if OmegaConf.select(cfg, key))
                changes += [
                    f"{key}={model}" for key in names if not OmegaConf.select(cfg, key).startswith("runs/")
                ]
                for key, node in cfg.rewards.items():
                    changes += (
                        [] if isinstance(node, str) else tiny_rewards(f"rewards.{key}", node, checkpoints)
                    )
            cfg.merge_with_dotlist(changes)
            assert (action(cfg) / "report.html").is_file()

        return act

    monkeypatch.setattr(train, "train", small(train.train))
    monkeypatch.setattr(evaluation, "run_evaluation", small(evaluation.run_evaluation))

    def run(entry, *arguments):
        monkeypatch.setattr(sys, "argv", [entry, *arguments])
        ENTRIES[entry].main()

    yield run
    for name in ("my_rewards", "rewards"):
        sys.modules.pop(name, None)


def run_bash(script, shell):
    """Of a launcher's line, what it launches. Of other tools' lines, that what they name exists."""
    run = re.search(r'^RUN="(.*)"', script, re.MULTILINE)
    for line in script.replace("\\\n", " ").replace("$RUN", run[1] if run else "").splitlines():
        words = shlex.split(line, comments=True)
        if ours := [place for place, word in enumerate(words) if word in ENTRIES]:
            shell(*words[ours[0] :])
        elif words[:1] == ["make"]:
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        elif words[:1] == ["pip"]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert set(re.findall(r"\w+", words[2])) <= set(extras)
        elif words and not line.startswith("RUN="):
            assert (ROOT / words[1]).is_file()


@pytest.mark.parametrize(
    "page", [name for name, text in PAGES.items() if re.search("```(bash|python)", text)]
)
def test_a_pages_samples_run(page, shell, model):
    blocks = BLOCK.findall(PAGES[page])
    samples = "".join(body for *_, body in blocks)
    for folder, arguments in RUNS.items():
        if folder in samples and f"output_dir={folder}" not in samples:
            shell("mogrpo-train", *arguments, f"output_dir={folder}")
    for language, title, body in blocks:
        if name := title or re.match(r"(?:# (\w+\.py)\n)?", body)[1]:
            Path(name).write_text(body, "utf-8")
        elif language == "bash":
            run_bash(body, shell)
        elif language == "yaml":
            Path("my_conf/experiment/mine.yaml").write_text(body)
            shell("mogrpo-train", "--config-dir", "my_conf", "experiment=mine")
        elif language == "python":
            names = {}
            exec(
                body.replace(SMOLLM2, model).replace(
                    "max_steps=100", "max_steps=1, use_cpu=True, bf16=False"
                ),
                names,
            )
            assert all(check(names[name]) for name, check in CHECKS.items() if name in names)
        else:
            assert language == "text"


@pytest.mark.parametrize("command", ["train", "eval"])
def test_the_commands_in_the_help_run(command, shell):
    shell("mogrpo-train", "output_dir=runs/mine")
    Path("outputs.txt").write_text("a\nb\n")
    lines = re.findall(r"^  (mogrpo-(?:.*\\\n)?.*)", help_text(command), re.MULTILINE)
    run_bash("\n".join(lines), shell)
    assert len(list(Path("runs").iterdir())) == 1 + len(lines) > 2


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (folder / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(target or page).name], re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_page_on_trl_has_all_its_options_and_both_sides_defaults():
    named = re.findall(r"`([\w*]+)", PAGES["trl.md"])
    assert not [option for option in GRPOConfig.__annotations__ if not any(fnmatch(option, n) for n in named)]
    theirs, ours = (
        {field.name: field.default for field in dataclasses.fields(GRPOConfig)},
        config("data=file"),
    )
    rows = re.findall(
        r"^\| `(\w+)` \| `(.*?)`[^|]*\| `\+?(.*?)` \| (?:`(.*?)`)?", PAGES["trl.md"], re.MULTILINE
    )
    assert len(rows) > 12
    for option, their_default, key, our_default in rows:
        assert str(theirs[option]) == their_default
        assert key == "advantage" or not our_default or str(OmegaConf.select(ours, key)) == our_default
