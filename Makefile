PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark paper

demo: .venv/installed
	$(BIN)/mogrpo-train

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/python benchmarks/vs_trl.py
	$(BIN)/python benchmarks/rewards.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/callbacks.py
	$(BIN)/python benchmarks/control.py

paper: .venv/installed
	$(BIN)/python benchmarks/paper.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
