# `make run` and `make test` each do their own set-up, into .venv and .tools.
PYTHON ?= python3
ARGS ?=
# Processes that run tests. 0 runs them in pytest's own, as --pdb and -s need.
JOBS ?= 2

BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock

.PHONY: run test test-quick test-newest test-agents test-backends test-images test-windows coverage bench bench-agent bench-weights lint lock clean

run: .venv/.models
	@scripts/run-with-engine $(BIN)/truestream serve $(ARGS)

# A file's tests share its servers, so they stay in one process. xdist's own order would leave the slowest files for last.
test: .venv/.dev
	scripts/get-test-tools
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

# What needs no program, process or weights: tests/conftest.py has the rule.
test-quick: .venv/.dev .tools/templates
	$(BIN)/pytest --quick --numprocesses $(JOBS) --dist worksteal $(ARGS)

test-newest: .venv/.dev .tools/templates .tools/f5e6915/bin/llama-server
	$(BIN)/pytest tests/gateway/test_conformance.py -k f5e6915 $(ARGS)

# Needs Node.js 22.19 or later.
test-agents: .venv/.dev .tools/templates .tools/agents
	$(BIN)/pytest tests/gateway/with_agents.py $(ARGS)

# Needs uv, and about 12 GB. The tests of our grammars come first, on each server's own xgrammar.
GRAMMARS := tests/schema/test_*_grammar.py tests/parse/shapes/test_reading.py tests/parse/dialects/test_round_trip.py
test-backends: .venv/.dev .tools/templates
	scripts/get-backends
	TEST_XGRAMMAR=.tools/backends/vllm/bin/python $(BIN)/pytest $(GRAMMARS)
	TEST_XGRAMMAR=.tools/backends/sglang/bin/python $(BIN)/pytest $(GRAMMARS)
	$(BIN)/pytest tests/gateway/on_backends.py $(ARGS)

# Needs root, buildah and debootstrap.
test-images: .venv/.dev .tools/templates
	scripts/build-images
	$(BIN)/pytest tests/project/built_images.py $(ARGS)

# Needs Wine and MinGW.
test-windows: .venv/.dev
	scripts/get-test-tools
	scripts/get-windows-tools
	$(BIN)/pytest tests/project/under_wine.py $(ARGS)

# The quick tests must take every branch of the core. The rest is reported.
CORE := proxy/parse/*.py,proxy/pipeline/attempts/relay/mender.py,proxy/backends/*/filter.py,proxy/pipeline/tries.py
coverage: .venv/.dev .tools/templates
	$(BIN)/pytest --quick --numprocesses $(JOBS) --dist worksteal --quiet --cov $(ARGS)
	$(BIN)/coverage report --include '$(CORE)' --fail-under 100

bench: .venv/.dev .tools/f5e6915/bin/llama-server
	scripts/get-test-tools
	scripts/get-bench-tools
	$(BIN)/python -m bench.speed $(ARGS)

bench-agent: .venv/.dev
	@scripts/run-with-engine $(BIN)/python -m bench.agent $(ARGS)

bench-weights: .venv/.dev
	@scripts/run-with-engine $(BIN)/python -m bench.weights $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports --no-cache

# Needs uv. ARGS=--upgrade moves to the newest versions.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock $(ARGS)

clean:
	rm -rf .venv .tools

# Without them, the tests that read one skip, or fail if CI is set.
.tools/templates: | .venv/.dev
	-bash -c 'source scripts/engines.sh && download_llama_cpp $@ models/templates'

.tools/agents:
	npm install --silent --prefix $@ @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5 \
		@earendil-works/pi-coding-agent@1.11.0

.tools/f5e6915/bin/llama-server: | .venv/.dev
	@echo "Compiling llama-server f5e6915, with CMake. This happens once, and takes about 20 CPU minutes." >&2
	bash -c 'source scripts/engines.sh && compile_llama_server .tools/f5e6915'

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.models .venv/.dev: .venv/.%: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@
