PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
SLOW := tests/builtin tests/cli tests/cluster tests/mcp_server tests/simulation tests/storage tests/web \
	tests/workspace tests/test_demo.py tests/runtime/test_mcp_tools.py tests/teams/test_feature_story.py \
	$(wildcard tests/test_*example*.py tests/teams/test_example_*.py tests/runtime/test_acp_*.py tests/teams/test_acp_*.py)
# Tests and benchmarks start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: page soak stress test-install demo test test-slow test-ray simulate lint bench test-real-model test-ollama test-litellm test-prometheus test-acp test-mcp

demo: .venv/.base
	@$(BIN)/python examples/audit_demo.py $(if $(MODEL),--model '$(MODEL)')

test: .venv/.test
	$(PYTEST) $(addprefix --ignore ,$(SLOW) tests/ray)

test-slow: .venv/.test
	$(PYTEST) $(SLOW)

# One at a time: each test starts a cluster.
test-ray: .venv/.test .venv/.ray
	$(BIN)/python -m pytest -q tests/ray

simulate: .venv/.base
	PYTHONPATH=tests $(BIN)/python -m simulation $(if $(SEED),--seed $(SEED),--seeds $(or $(SEEDS),10000))

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

# Needs Node. The bundle is committed, so that installing Callboard does not.
page:
	cd host/web/page && npm install --no-package-lock --no-audit --no-fund --silent && node build.mjs && rm -r node_modules

bench: .venv/.test .venv/.ray .cache/peers/.installed
	$(BIN)/python benchmarks/run.py --peers .cache/peers/bin/python
	$(BIN)/python benchmarks/bill.py
	$(BIN)/python benchmarks/traffic.py --peers .cache/peers/bin/python
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/recovery.py
	$(BIN)/python benchmarks/large_results.py
	$(BIN)/python benchmarks/teams.py
	$(BIN)/python benchmarks/workbench.py
	$(BIN)/python benchmarks/on_ray.py

.cache/peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .cache/peers
	.cache/peers/bin/python -m pip install -q -r $<
	@touch $@

soak: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m soak --minutes $(or $(MINUTES),20) $(if $(SEED),--seed $(SEED))

stress: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m stress

test-install: .venv/.test
	$(BIN)/python tests/install/run.py

test-real-model: .venv/.base
	$(BIN)/python tests/real_model/run.py llama.cpp

test-ollama: .venv/.base
	$(BIN)/python tests/real_model/run.py ollama

test-litellm: .venv/.base
	$(BIN)/python tests/real_model/run.py litellm

test-acp: .venv/.test
	$(BIN)/python tests/real_acp/run.py

test-mcp: .venv/.test
	$(BIN)/python tests/real_mcp/run.py

test-prometheus: .venv/.base
	$(BIN)/python tests/real_prometheus/run.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Callboard needs Python 3.11 or later: make PYTHON=python3.13 ...")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.test .venv/.lint .venv/.ray: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@
