"""Every notebook runs, at a small size, and draws its plots."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from tiny import save_model

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SMALL = {"SAMPLES": 200, "STEPS": 2, "BANDIT_STEPS": 2, "REACHER_STEPS": 1, "HELD_OUT": 3}


def plots(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_stored_with_its_plots(path, tmp_path):
    notebook = nbformat.read(path, 4)
    stored = plots(notebook)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    small = SMALL | {"MODEL": save_model(tmp_path / "model", max_position_embeddings=512)}
    names = [line.partition(" = ")[0] for line in parameters.source.splitlines()]
    parameters.source = "\n".join(f"{name} = {small[name]!r}" for name in names)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert plots(notebook) == stored > 0
