PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CONSTRAINTS := constraints.txt

.PHONY: demo test test-oldest lint benchmark gpu paper

demo: $(VENV)/installed
	$(BIN)/mogrpo-train

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-oldest:
	$(MAKE) test VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/vs_trl.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/rewards.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/callbacks.py
	$(BIN)/python benchmarks/control.py
	$(BIN)/python benchmarks/scale.py

gpu: $(VENV)/installed
	$(BIN)/python benchmarks/gpu.py

paper: $(VENV)/installed
	$(BIN)/python benchmarks/paper.py

$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[dev]'
	touch $@
