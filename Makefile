# Not 3.15, for which orjson has no build yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
TOOLS := .venv/tools
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Or each of pytest's workers would compile everything again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo cluster test test-long install lint types generate benchmark \
	faults network-faults recovery distance overload soak capacity wheels

demo: .venv/installed
	@$(BIN)/rankband demo

cluster: .venv/installed
	@$(BIN)/rankband local-cluster $(ARGS)

# The fault run goes alone: starved of CPU, it cannot bring all of its faults about.
test: .venv/compiled
	$(BIN)/pytest -m 'not long' -n 4 --dist loadfile --no-loadscope-reorder --ignore tests/faults/test_fault_runs.py
	$(BIN)/pytest -m 'not long' tests/faults/test_fault_runs.py

test-long: .venv/compiled
	$(BIN)/pytest -m long -n 2 --dist worksteal

install: .venv/installed

lint: $(TOOLS)/installed types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(TOOLS)/bin/buf lint
	$(BIN)/python tools/generate.py --check

types: .venv/dev-installed
	$(BIN)/mypy

# `make benchmark CASE=--help` lists the cases.
CASE ?= life
benchmark: .venv/dev-installed
	$(BIN)/python -m benchmarks $(CASE) $(ARGS)

overload soak capacity: .venv/dev-installed
	$(BIN)/python -m benchmarks $@ $(ARGS)

faults: $(TOOLS)/installed
	PYTHONPATH=tests $(BIN)/python -m faults $(ARGS)

# It needs root, to make network namespaces.
network-faults: $(TOOLS)/installed
	PYTHONPATH=tests $(BIN)/python -m faults --network --heavy=0 --rate=200 $(ARGS)

recovery distance: $(TOOLS)/installed
	PYTHONPATH=tests $(BIN)/python -m faults.$@ $(ARGS)

wheels: $(BIN)/python
	$(BIN)/python tools/check_wheels.py

generate: .venv/dev-installed
	$(BIN)/python tools/generate.py

$(BIN)/python:
	@command -v $(PYTHON) >/dev/null || { echo "Install $(PYTHON), or name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile -e '.[dev]'
	@touch $@ .venv/installed

# Compiles only what the tests import, which is a fraction of what is installed, and only once.
.venv/compiled: $(TOOLS)/installed
	$(BIN)/pytest --collect-only -qq
	@touch $@

$(TOOLS)/installed: .venv/dev-installed tools/install.py
	$(BIN)/python tools/install.py $(TOOLS)
	@touch $@
