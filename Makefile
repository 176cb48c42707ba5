PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test bench format

demo: .venv/.package
	$(BIN)/gpt1 demo

test: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

# Flags go in ARGS. GPT1_DATA names the tasks' folder, for real batches.
bench: .venv/.package
	$(BIN)/python -m benchmarks.speed $(if $(GPT1_DATA),--data_dir "$(GPT1_DATA)") $(ARGS)

format: .venv/.dev
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

.venv/.package: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.package
	$(INSTALL) --editable ".[dev]"
	touch $@
