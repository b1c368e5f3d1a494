PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest -q

.PHONY: install demo test test-live test-mcp-conformance test-long test-install lint bench

install: .venv/.installed

demo: .venv/.installed
	@$(BIN)/tiercron demo

test: .venv/.dev
	$(PYTEST) -n 3 --dist worksteal --ignore tests/live

# Against a real model: llama.cpp with SmolLM2.
test-live: .venv/.live
	sh tests/live/setup.sh
	sh tests/live/setup_mcp.sh
	sh tests/live/setup_batches.sh
	TIERCRON_LIVE=1 $(PYTEST) tests/live

# Our MCP client against the official conformance suite.
test-mcp-conformance: .venv/.dev
	sh tests/live/setup_mcp.sh conformance
	$(BIN)/python -m tests.live.mcp_conformance

# The whole month in virtual time, and 100 kills.
test-long: .venv/.dev
	TIERCRON_LONG=1 $(PYTEST) -n 2 -rP --show-capture=stdout tests/daemon/test_month.py tests/e2e/test_daemon.py tests/e2e/test_item_kills.py tests/e2e/test_agent_kills.py tests/agent/test_agent_cuts.py tests/failover/test_pacing.py -k "nights or kills or no_header"
	TIERCRON_LONG=1 $(PYTEST) -rP --show-capture=stdout tests/runs/test_kills.py tests/batches/test_month.py tests/batches/test_kills.py tests/batches/test_batches.py
	TIERCRON_LONG=1 $(PYTEST) -rP --show-capture=stdout tests/compare/test_recorded.py -k seeded
	TIERCRON_LONG=1 $(PYTEST) tests/web/test_health.py -k green_only

# From a wheel and from a git URL, outside the checkout.
test-install: .venv/.dev
	sh tests/e2e/installed.sh

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/.dev
	$(BIN)/python -m tests.benchmarks $(PARTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,postgres]'
	@touch $@ .venv/.installed

.venv/.live: .venv/.dev
	$(INSTALL) '.[live]'
	@touch $@
