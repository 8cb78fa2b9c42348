# Every target does its own set-up, and none needs root.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint test-kernels soak

install: $(INSTALLED)

# Compiled bytecode halves TensorFlow's import time, which every embedded trial pays.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/autotune study --server tfserving

test: $(INSTALLED) triton
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Boots real kernels under QEMU. It needs the Debian packages that .ci/run lists.
test-kernels: $(INSTALLED)
	$(BIN)/pytest -m guest -n 2 --dist loadgroup tests/guest tests/deploy

soak: $(INSTALLED)
	$(BIN)/pytest -m release tests/host/test_soak.py -s

.PHONY: triton bench bench-search bench-load

# Real Triton for the tests, from NVIDIA's wheel, in a cached environment of its own.
triton: $(INSTALLED)
	$(BIN)/python -m tests.triton_wheel

bench: bench-search bench-load

bench-search: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.search

bench-load: $(INSTALLED)
	$(BIN)/python -m tests.triton_wheel perf_analyzer
	$(BIN)/python -m tests.benchmarks.load
