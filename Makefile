PYTHON ?= python3
BIN := .venv/bin
QUIET := --quiet --disable-pip-version-check
INSTALL := $(BIN)/pip install $(QUIET) --constraint constraints.txt

.PHONY: demo test test-oldest bench format

demo: .venv/.package
	$(BIN)/gpt1 demo

test: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2

# The same code on the oldest releases that setup.py allows.
test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest --numprocesses 2 --ignore tests/ecosystem --ignore tests/test_benchmark.py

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

.venv-oldest/.installed: setup.py constraints-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install $(QUIET) --constraint constraints-oldest.txt --editable . peft pytest pytest-xdist tensorboard
	touch $@
