PYTHON ?= python3
TASK ?= What is the sum of all prime numbers below 1000?
MODEL_PORT ?= 11435

# $(value) takes the user's text without expanding it, and it reaches the scripts
# through the environment. Never put TASK or ARGS in a recipe.
override TASK := $(value TASK)
override ARGS := $(value ARGS)
export TASK ARGS
MAKEOVERRIDES :=

# The tests start hundreds of processes, which would each compile qitos afresh.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALLED := .venv/installed
PEERS := .tools/peers
# The user's own redis-server comes before ours.
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/redis-server/bin:$(CURDIR)/.tools/seaweedfs/bin

.PHONY: help setup test lint pytest test-slow test-browser test-model test-deploy chaos run bench serve-model api lock

help:
	@echo 'make run          run a task; takes TASK="..." and ARGS="--method moa"'
	@echo 'make test         lint, check types and test; needs no model'
	@echo 'make test-slow    kill, scale and deploy whole clusters; needs no model'
	@echo 'make test-browser run the tests that need Chromium on PATH'
	@echo 'make test-model   run the tests that need a real model'
	@echo 'make test-deploy  build the image and run deploy/ with podman; needs root on Debian'
	@echo 'make chaos        drive 10,000 runs through 300 faults, and audit them'
	@echo 'make bench        measure speed beside the peers; ARGS=--help lists its options'
	@echo 'make serve-model  keep the local model up; takes MODEL_PORT=$(MODEL_PORT)'
	@echo 'make setup        only install .venv and redis-server'
	@echo 'make api          rebuild docs/api.md from the code'
	@echo 'make lock         update constraints.txt; ARGS=--upgrade moves every version'

run: setup
	@$(BIN)/python scripts/run_task.py

test: setup
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest:
	$(BIN)/pytest -n 2 --dist worksteal

test-slow: setup
	@command -v weed >/dev/null || $(BIN)/python scripts/toolbox.py seaweedfs
	$(BIN)/pytest -n 3 --dist worksteal -m slow

test-browser: setup
	$(BIN)/pytest -m browser

test-model: setup
	@$(BIN)/python scripts/with_model.py --if-needed --for-tests pytest -m model -o faulthandler_timeout=0

test-deploy: setup
	@$(BIN)/python scripts/try_deploy.py $$ARGS

chaos: setup
	@PYTHONPATH=tests $(BIN)/python -m chaos $$ARGS

bench: setup $(PEERS)/installed
	@$(BIN)/python -m benchmarks $$ARGS

$(PEERS)/installed: benchmarks/peers/requirements.txt | $(BIN)/uv
	@echo 'Installing the peers into $(PEERS)' >&2
	@$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(PEERS) >&2
	@$(BIN)/uv pip sync --quiet --compile-bytecode --python $(PEERS)/bin/python $< >&2
	@touch $@

serve-model: $(INSTALLED)
	@$(BIN)/python scripts/serve_model.py $(MODEL_PORT)

# Set-up writes to stderr only, which leaves stdout to the result of `make run`.
setup: $(INSTALLED)
	@command -v redis-server >/dev/null || $(BIN)/python scripts/toolbox.py redis-server

api: $(INSTALLED)
	@$(BIN)/python scripts/api_reference.py

lock: | $(BIN)/uv
	@$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt --all-extras \
		--group dev pyproject.toml scripts/requirements.txt scripts/requirements-convert.txt \
		-c scripts/platform-limits.txt $$ARGS

$(INSTALLED): pyproject.toml constraints.txt scripts/requirements.txt | $(BIN)/uv
	@echo 'Installing qitos and its dependencies into .venv' >&2
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all]' --group dev \
		-r scripts/requirements.txt -c constraints.txt --build-constraints constraints.txt >&2
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "qitos needs Python 3.11 or newer. $(PYTHON) --version says: $$($(PYTHON) --version 2>&1)"; \
		echo 'Install a newer one and name it, as in: make test PYTHON=python3.12'; \
		exit 1; } >&2
	@echo 'Creating .venv' >&2
	@$(PYTHON) -m venv .venv >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv >&2
