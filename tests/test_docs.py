"""The Python samples in the docs run."""

import re
from pathlib import Path

import pytest

SAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8"), re.DOTALL
)


@pytest.mark.parametrize(("index", "result"), enumerate(["trainer", "trainer", "advantages"]))
def test_sample_runs(index, result, llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(SAMPLES[index].replace('"HuggingFaceTB/SmolLM2-135M-Instruct"', repr(llama)), names)
    assert names[result].global_step > 0 if result == "trainer" else names[result].shape == (1, 3)
