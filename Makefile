# Needs only Python 3.11+ and make. Everything is installed into .venv.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
VENV := .venv
BIN := $(VENV)/bin
PIP_INSTALL := python -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/$(PIP_INSTALL) --constraint constraints.txt --editable
PYTEST := pytest --numprocesses 3 --dist worksteal

.PHONY: run test lint soak oldest newest simulate bench format clean

run: $(VENV)/.runtime
	$(BIN)/orbit demo

# Tests start hundreds of processes, and with PYTHONDONTWRITEBYTECODE each would compile the source again.
test: lint
	$(BIN)/python -m compileall -q orbit sdk/orbit_sdk bench/orbit_bench
	$(BIN)/$(PYTEST) $(ARGS)

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

soak: $(VENV)/.tools
	$(BIN)/pytest -m soak --timeout 3600 $(ARGS)

# The tests on the oldest version of each dependency that the two pyproject.toml files allow.
oldest:
	$(PYTHON) -m venv --clear build/oldest
	sed -nE 's/.*"([a-z-]+)(\[[a-z]+\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml sdk/pyproject.toml >build/oldest/pins.txt
	build/oldest/bin/$(PIP_INSTALL) --constraint build/oldest/pins.txt --editable '.[test]'
	build/oldest/bin/$(PYTEST) $(ARGS)

# The tests on the newest Python that Orbit supports.
newest:
	$(NEWEST_PYTHON) -m venv --clear build/newest
	build/newest/bin/$(PIP_INSTALL) --constraint constraints.txt --editable '.[test]'
	build/newest/bin/$(PYTEST) $(ARGS)

simulate: $(VENV)/.runtime
	$(BIN)/python -m tests.simulation $(if $(SEED),--seed $(SEED),--seeds $(or $(SEEDS),1000) --first $(or $(FIRST),0)) $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/orbit-bench $(ARGS)

format: $(VENV)/.tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

clean:
	rm -rf $(VENV) build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Orbit needs Python 3.11 or later. Name one, as in: make PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[test]'
	@touch $@ $(VENV)/.runtime

$(VENV)/.bench: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[bench]'
	@touch $@
