PYTHON ?= python3
BIN := .venv/bin
QUIET := --quiet --disable-pip-version-check
INSTALL := $(BIN)/pip install $(QUIET) --constraint constraints.txt

.PHONY: demo test test-oldest test-web bench format

demo: .venv/.package
	$(BIN)/gpt1 demo

test: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers 2
	$(BIN)/pytest --numprocesses 2

# The same code on the oldest releases that setup.py allows. Then what a checkpoint carries, on a still older one.
test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest --numprocesses 2 --ignore tests/ecosystem --ignore tests/test_benchmark.py --ignore tests/cli/test_flags.py
	PYTHONPATH="$(CURDIR)/.venv-oldest/standalone" .venv-oldest/bin/pytest --numprocesses 2 tests/model tests/hub/test_standalone.py

# The page in Chromium, and the exports in Transformers.js. It needs chromium and Node 20 or later on the PATH.
test-web: .venv/.web tests/exporting/web/node_modules/.package-lock.json
	$(BIN)/pytest -m web tests/exporting tests/page tests/test_benchmark.py

# Flags go in ARGS.
bench: .venv/.web
	$(BIN)/python -m benchmarks.speed $(ARGS)

format: .venv/.dev
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format
	$(BIN)/python docs/make_api.py
	$(BIN)/python docs/make_scores.py

.venv/.package: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.package
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/.web: .venv/.dev
	$(INSTALL) --editable ".[app,dev-web]"
	touch $@

.venv-oldest/.installed: setup.py constraints-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install $(QUIET) --constraint constraints-oldest.txt --editable . peft pytest pytest-xdist tensorboard
	.venv-oldest/bin/pip install $(QUIET) --upgrade --no-deps --target .venv-oldest/standalone transformers==5.4.0
	touch $@

# The packages' install scripts would only download ONNX Runtime's libraries for a GPU.
tests/exporting/web/node_modules/.package-lock.json: tests/exporting/web/package-lock.json
	cd tests/exporting/web && npm ci --ignore-scripts --no-audit --no-fund
