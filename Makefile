PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
NATIVE := setup.py $(wildcard instrumentation/npast/native/*.[ch])

.PHONY: demo setup test lint bench dashboards pin

demo: .venv/.llama
	$(BIN)/npast demo $(ARGS)

setup: .venv/.dev
	$(BIN)/python -m tests.support.programs

test: setup
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

dashboards: .venv/.dev
	$(BIN)/python -m dashboards

# Record the versions in .venv as the ones that every set-up gets.
pin: .venv/.dev
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("npast needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.llama: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/pip
	@echo "Installing into .venv. The first time, llama-cpp-python compiles for 5 to 15 minutes."
	$(INSTALL) --editable '.[llama]'
	@touch $@

.venv/.dev: .venv/.llama
	$(INSTALL) --quiet --editable '.[llama,dev]'
	@touch $@
