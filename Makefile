# Each target installs its dependencies in .venv. Choose an interpreter with `make run PYTHON=python3.15`.
PYTHON ?= python3
VENV ?= .venv
# The number of pytest processes. 0 runs the tests in the main process, as a debugger requires.
WORKERS ?= 2
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --no-compile --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
# pip skips bytecode compilation, so Python must cache bytecode on import, or each process recompiles it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run lint test test-fast wheel

run: $(VENV)/run.stamp  ## start the app; pass options as ARGS="--port 9000"
	$(BIN)/bsscore app $(ARGS)

lint: $(VENV)/test.stamp  ## style, layer order and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

test: lint  ## lint, then every test and doctest; pass pytest options as ARGS
	$(PYTEST) $(ARGS)

test-fast: $(VENV)/test.stamp  ## the tests and doctests that are not marked slow
	$(PYTEST) -m "not slow" $(ARGS)

wheel: $(VENV)/test.stamp  ## build dist/*.whl, and test it in a clean environment
	rm -rf dist
	$(BIN)/python -m build --wheel
	$(BIN)/python -m tests.support.check_install dist/*.whl

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("bsscore needs Python 3.15 or later. Try: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/run.stamp: requirements.txt constraints.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/test.stamp: requirements-dev.txt $(VENV)/run.stamp
	$(INSTALL) --requirement requirements-dev.txt
	touch $@
