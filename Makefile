# Every target makes its own virtual environment, in .venv.
PYTHON ?= python3
BIN := .venv/bin
SUITE := -q -n 2 --dist worksteal

.PHONY: demo test kernels uncompiled lint docs bench floors

# Each worker of the tests has a core to itself.
test floors: export OMP_NUM_THREADS := 1
# Many tests start a Python of their own, which should not have to compile the package again.
unexport PYTHONDONTWRITEBYTECODE

demo: .venv/core.stamp
	@$(BIN)/python examples/demo.py

# The kernels compile on one core, once, while the other installs and runs what needs none of them.
test: .venv/core.stamp
	$(MAKE) -j 2 kernels uncompiled lint
	$(BIN)/pytest $(SUITE)

kernels: .venv/core.stamp
	$(BIN)/python -c "import fairlp; fairlp.warmup()"

# Compiled code skips bounds checks, so the property tests also run as Python.
uncompiled: .venv/test.stamp
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest -q tests/properties

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/docs.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: .venv/test.stamp
	@$(BIN)/python -m benchmarks

# The oldest dependencies that pyproject.toml allows, in an environment of their own.
floors:
	$(PYTHON) -m venv --clear build/floors
	sed -n 's/.*"\([a-z]*\)[^"]*>=\([0-9.]*\)[^"]*"[],].*/\1==\2/p' pyproject.toml > build/floors.txt
	build/floors/bin/pip install --quiet --constraint build/floors.txt --editable ".[test]"
	build/floors/bin/python -c "import fairlp; fairlp.warmup()"
	build/floors/bin/pytest $(SUITE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
