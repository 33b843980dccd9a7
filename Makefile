# Needs only Python 3.11+ and make. Everything is installed inside the checkout, in directories that git ignores.
PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
WEED := .tools/bin/weed
IN_PARALLEL := --ignore tests/hadoop --numprocesses 2 --dist loadfile --no-loadscope-reorder
unexport PYTHONDONTWRITEBYTECODE VIRTUAL_ENV

.PHONY: help setup test test-slow test-lowest lint docs bench bench-accuracy bench-gate bench-scale clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

setup: .venv/.ready ## Install nbayes, Airflow and the test tools into .venv

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/.ready: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --inexact --compile-bytecode --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	$(BIN)/nbayes compile
	@touch $@

$(WEED): | .venv/.ready
	command -v weed >/dev/null || $(BIN)/python scripts/fetch_s3_server.py $(@D)

test: setup $(WEED) ## Run the tests, a DAG run among them
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow'

test-slow: setup $(WEED) ## Run the slowest tests, which CI leaves out
	$(BIN)/pytest $(IN_PARALLEL) -m slow

test-lowest: | $(UV) ## The same tests, with the oldest version of each dependency that nbayes declares
	$(UV) venv --quiet --clear --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .tools/lowest
	$(UV) pip compile --quiet --python .tools/lowest --resolution lowest-direct -c tests/lowest-constraints.txt --extra airflow --extra delta --extra hdfs --extra s3 pyproject.toml -o .tools/lowest/pins.txt
	$(UV) pip install --quiet --compile-bytecode --python .tools/lowest -r .tools/lowest/pins.txt --group dev -e .
	NUMBA_CACHE_DIR=$(abspath .tools/lowest/kernels) .tools/lowest/bin/pytest $(IN_PARALLEL) -m 'not slow' $(ONLY)

lint: setup ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: setup ## Rewrite the table of settings from their declarations
	$(BIN)/python scripts/settings_page.py

bench bench-accuracy bench-gate bench-scale: setup

bench: $(WEED) ## Time nbayes beside its peers; ONLY=speed,nightly picks some
	$(UV) sync --quiet --frozen --inexact --compile-bytecode --group bench
	$(BIN)/python -m benchmarks $(ONLY)

bench-accuracy: ## Measure accuracy beside the peers, on the sets in ../shared/data
	$(BIN)/python -m benchmarks.accuracy

bench-gate: ## Count the clean runs that the gate refuses, and the corrupted ones that it passes
	$(BIN)/python -m benchmarks.gate

bench-scale: ## Train and predict past memory; needs 40 GB of disk
	$(BIN)/python -m benchmarks.scale

clean: ## Delete everything that the other targets made
	rm -rf .airflow .bench .tools .venv out

include hadoop/cluster.mk
-include dags/airflow.mk
