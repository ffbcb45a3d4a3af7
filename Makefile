PYTHON ?= python3
BIN := .venv/bin
PROBE := $(wildcard src/rungauge/probe/native/*)
TARGETS := 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t 3.15
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint test-gpu test-sycl tools

demo: .venv/installed
	$(BIN)/rungauge profile -- torchrun --standalone --nproc-per-node 2 examples/train_digits.py
	$(BIN)/rungauge report --force -o rungauge-runs/demo.html
	$(BIN)/rungauge predict --cluster ethernet-10g --ranks 8,64,512

# Tests that judge shares of time get a second try, since a shared machine can stall any one.
test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not (alone or gpu or sycl)"
	$(BIN)/pytest -q -m alone || $(BIN)/pytest -q -m alone --last-failed

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: run it in an environment that has rungauge, pytest and a CUDA build of PyTorch.
test-gpu:
	$(shell command -v $(PYTHON)) -m pytest -q -m gpu

test-sycl: .venv/installed .tools/sycl
	$(BIN)/pytest -q -m sycl

# Other interpreters, a container runtime and readers of our exports, for tests that otherwise skip.
tools: $(addprefix .tools/,$(TARGETS) apptainer hatchet speedscope)

.tools/hatchet:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet 'llnl-hatchet<2026' 'pandas<3'

.tools/speedscope:
	npm install --silent --no-audit --no-fund --prefix $@ speedscope

.tools/3.%t:
	$(CONDA) $(CURDIR)/$@ python-freethreading=3.$*

.tools/3.%:
	$(CONDA) $(CURDIR)/$@ python=3.$*

.tools/apptainer:
	$(CONDA) $(CURDIR)/$@ apptainer

.tools/sycl:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet dpctl dpnp intel-opencl-rt

.venv/requirements: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement $<
	$(BIN)/pip install --quiet --no-deps mlc-chakra  # The tests need only its schema.
	touch $@

.venv/installed: .venv/requirements pyproject.toml hatch_build.py $(PROBE)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@
