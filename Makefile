PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := pytest -n auto --maxprocesses 4

.PHONY: demo test lint docs bench wheel test-oldest

demo: $(VENV)/.base
	$(BIN)/logitkit demo

test: $(VENV)/.test
	$(BIN)/$(PYTEST)

lint: $(VENV)/.test $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --quiet

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(CASES)

# Build a wheel, and run the demo from it in a new environment outside the checkout.
wheel: $(VENV)/.dev
	PYTHON=$(BIN)/python .ci/wheel

# Run the tests with the oldest version of each dependency that pyproject.toml allows.
test-oldest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[test]'
	NUMBA_CACHE_DIR=.venv-oldest/kernels .venv-oldest/bin/$(PYTEST)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
