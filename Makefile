# Every target does its own set-up, and none needs root.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo triton test test-studies test-engines lint test-kernels soak release-check
.PHONY: bench bench-search bench-load bench-demos bench-model-analyzer bench-bulk bench-runtimes
.PHONY: bench-hosts bench-reading bench-start bench-tfserving bench-switching bench-process
.PHONY: bench-functions bench-workers bench-llm-load bench-llama bench-answers
.PHONY: bench-sizing bench-gate bench-building-on

install: $(INSTALLED)

# Compiled bytecode halves TensorFlow's import time, which every embedded trial pays.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/autotune study --server tfserving

# Real Triton for the tests, from NVIDIA's wheel, in a cached environment of its own.
triton: $(INSTALLED)
	$(BIN)/python -m tests.triton_wheel

# Most tests wait on a server that sleeps, so two cores hold three at once.
test: $(INSTALLED) triton
	$(BIN)/python -m compileall -q autotune
	$(BIN)/pytest -n 3 --dist worksteal
	$(BIN)/pytest -m 'alone and not release'

# The longer studies of the test server, and other tests that take seconds each.
test-studies: $(INSTALLED)
	$(BIN)/pytest -m 'studies and not (engines or release)' -n 4 --dist worksteal

# TensorFlow, Triton and the runtimes; and PostgreSQL, Chromium and Compose where installed.
test-engines: $(INSTALLED) triton
	$(BIN)/python -m tests.llama_server
	$(BIN)/pytest -m 'engines and not release' -n 3 --dist worksteal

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

# Fresh installs, an upgrade, the manual's commands, the soak and Podman. It tests what is committed.
# The tests that a noisy host can fail go first, so that this shows early.
# Each emulated guest needs a core to itself, or it runs out of time.
release-check: export AUTOTUNE_TESTS_COLD = 1
release-check: $(INSTALLED) triton
	$(BIN)/pytest -m 'release and alone' -s -rs
	$(BIN)/pytest -m 'release and not alone' --ignore tests/guest -n 4 --dist loadgroup -rs
	$(BIN)/pytest -m 'release and not alone' tests/guest -n 2 --dist loadgroup -rs

# These need a quiet machine.
bench: bench-search bench-load bench-demos bench-model-analyzer bench-bulk bench-runtimes
bench: bench-hosts bench-reading bench-start bench-functions bench-workers
bench: bench-llm-load bench-llama bench-answers bench-sizing bench-gate bench-building-on
bench: $(if $(TENSORFLOW_MODEL_SERVER),bench-tfserving bench-switching bench-process)

bench-search: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.search

bench-load: $(INSTALLED)
	$(BIN)/python -m tests.triton_wheel perf_analyzer
	$(BIN)/python -m tests.benchmarks.load

bench-demos: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.demos

bench-model-analyzer: $(INSTALLED)
	$(BIN)/python -m tests.triton_wheel perf_analyzer
	$(BIN)/python -m tests.benchmarks.model_analyzer

bench-bulk bench-runtimes bench-hosts bench-reading bench-start \
bench-functions bench-workers bench-llm-load bench-llama bench-answers \
bench-sizing bench-gate bench-building-on \
bench-tfserving bench-switching bench-process: bench-%: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.$(subst -,_,$*)
