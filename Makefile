PYTHON ?= python3
BIN := .venv/bin
PROBE := $(wildcard src/rungauge/probe/native/*)
TARGETS := 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t 3.15
CONDA := micromamba create --quiet --yes --channel conda-forge --prefix

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint test-gpu test-sycl pythons

demo: .venv/installed
	$(BIN)/rungauge profile -- torchrun --standalone --nproc-per-node 2 examples/train_digits.py

test: .venv/installed
	$(BIN)/pytest -q -n 2 -m "not (alone or gpu or sycl)"
	$(BIN)/pytest -q -m alone

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(PROBE)
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: run it in an environment that has rungauge, pytest and a CUDA build of PyTorch.
test-gpu:
	$(shell command -v $(PYTHON)) -m pytest -q -m gpu

test-sycl: .venv/installed .pythons/sycl
	$(BIN)/pytest -q -m sycl

# The other interpreters, and Apptainer, for the tests that otherwise skip.
pythons: $(addprefix .pythons/,$(TARGETS) apptainer)

.pythons/3.%t:
	$(CONDA) $(CURDIR)/$@ python-freethreading=3.$*

.pythons/3.%:
	$(CONDA) $(CURDIR)/$@ python=3.$*

.pythons/apptainer:
	$(CONDA) $(CURDIR)/$@ apptainer

.pythons/sycl:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet dpctl dpnp intel-opencl-rt

.venv/requirements: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement $<
	touch $@

.venv/installed: .venv/requirements pyproject.toml hatch_build.py $(PROBE)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@
