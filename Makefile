# `make run` and `make test` each do their own set-up, into .venv and .tools.
PYTHON ?= python3
ARGS ?=

BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock

.PHONY: run test bench bench-weights lint lock clean

run: .venv/.models
	@scripts/run-with-engine $(BIN)/truestream serve $(ARGS)

test: .venv/.dev
	scripts/get-test-tools
	$(BIN)/pytest $(ARGS)

bench: .venv/.dev
	scripts/get-test-tools
	scripts/get-bench-tools
	$(BIN)/python -m bench.speed $(ARGS)

bench-weights: .venv/.dev
	@scripts/run-with-engine $(BIN)/python -m bench.weights $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Needs uv. ARGS=--upgrade moves to the newest versions.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock $(ARGS)

clean:
	rm -rf .venv .tools

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.models .venv/.dev: .venv/.%: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@
