# Every target makes its own virtual environment, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs bench floors

demo: .venv/core.stamp
	@$(BIN)/python examples/demo.py

test: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
# Compiled code skips bounds checks, so the property tests also run uncompiled.
	NUMBA_DISABLE_JIT=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 tests/properties
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

docs: .venv/docs.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: .venv/test.stamp
	@$(BIN)/python -m benchmarks

# The oldest dependencies that pyproject.toml allows, in an environment of their own.
floors:
	$(PYTHON) -m venv --clear build/floors
	sed -n 's/.*"\([a-z]*\)[^"]*>=\([0-9.]*\)"[],]$$/\1==\2/p' pyproject.toml > build/floors.txt
	build/floors/bin/pip install --quiet --constraint build/floors.txt --editable ".[test]"
	OMP_NUM_THREADS=1 build/floors/bin/pytest -q -n 2 --dist loadfile

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
