"""The Python samples in the docs run."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
SAMPLES = [
    sample
    for page in ("python.md", "control.md")
    for sample in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
]
CHECKS = {
    "trainer": lambda trainer: trainer.global_step > 0,
    "advantages": lambda advantages: advantages.shape == (1, 3),
    "result": lambda result: result.scores["chrf"] > 0,
    "episodes": lambda episodes: episodes.returns.shape == (1, 4, 2),
}


@pytest.mark.parametrize(
    ("index", "result"), [(0, "trainer"), (1, "trainer"), (2, "advantages"), (3, "result"), (4, "episodes")]
)
def test_sample_runs(index, result, llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(SAMPLES[index].replace('"HuggingFaceTB/SmolLM2-135M-Instruct"', repr(llama)), names)
    assert CHECKS[result](names[result])
